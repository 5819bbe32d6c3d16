#!/usr/bin/env bash
# Fine-tuning on trashnet, against its own frozen start.
# Usage: MATCLI_DATA=... [RECIPES='tuned paper'] [TRAIN_FLAGS=...] benchmarks/fine_tuning.sh WORK ARCH...
# TRAIN_FLAGS go to every `matcli train`; each set of them needs a WORK of its own.
# Finished runs are kept in WORK, so it can be stopped and started again.
set -euo pipefail
work=$1
read -ra flags <<< "${TRAIN_FLAGS:-}"
mkdir -p "$work"
matcli split -q "$MATCLI_DATA/trashnet" --test 0.25 --seed 0 -o "$work/split.csv"

# run NAME [options of `matcli train`]
run() {
    [ -f "$work/$1.csv" ] && return
    command time -f "$1: trained in %e s, %U s of CPU, %M kB" \
        matcli train -q "$work/split.csv" "${flags[@]}" "${@:2}" -o "$work/$1.safetensors"
    matcli predict -q -m "$work/$1.safetensors" "$work/split.csv" --split test -o "$work/$1.csv"
}

for arch in "${@:2}"; do
    run "$arch-frozen" --arch "$arch" --epochs 0
    for recipe in ${RECIPES:-tuned}; do
        run "$arch-$recipe" --arch "$arch" --recipe "$recipe"
        matcli evaluate "$work/$arch-$recipe.csv" --against "$work/$arch-frozen.csv" -o "$work/$arch-$recipe.json"
        grep calibration_error "$work/$arch-$recipe.json" >&2
    done
done
