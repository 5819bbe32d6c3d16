#!/usr/bin/env bash
# Runs the satellite workflow on real scenes with no setting but the geoid, and prints its time and its results.
# Usage: MATCLI_DATA=... benchmarks/workflow.sh WORK_DIR
set -euo pipefail

data=$(realpath "$MATCLI_DATA")
makefile=$(realpath "$(dirname "$0")/../pipelines/satellite.mk")
mkdir -p "$1" && cd "$1"
rm -rf scenes out
mkdir -p scenes/{jacksonville,jacksonville-no-dsm,chiapas/views,ventoux/views,ventoux-no-dem/views}

ln -s "$data"/jacksonville/* scenes/jacksonville/
ln -s "$data"/jacksonville/{views,labels.gpkg,legend.csv,truth.tif} scenes/jacksonville-no-dsm/
ln -s "$data"/chiapas/*.gtif scenes/chiapas/views/
for part in "$data"/chiapas/training_data.*; do
    ln -s "$part" "scenes/chiapas/labels.${part##*.}"
done
ln -s "$data"/ventoux/pan_?.tif scenes/ventoux/views/
ln -s "$data"/ventoux/N44E005.hgt scenes/ventoux/
ln -s "$data"/ventoux/pan_?.tif scenes/ventoux-no-dem/views/

run() {
    echo "== $1"
    command time -f '%e s, %M kB' make -s -j2 -f "$makefile" DATA="scenes/$1" OUT="out/$1" "${@:2}" 2>&1 |
        grep -E 'agree best|align:|accuracy [0-9]|\*\*\*| kB$'
}

run jacksonville GEOID=none
run jacksonville-no-dsm
run chiapas
run ventoux GEOID="$data/geoid/egm96_15.gtx"
run ventoux-no-dem
