#!/usr/bin/env bash
# Accuracy of the scene models. Usage: MATCLI_DATA=... map_accuracy.sh PART [WORK]
# PART is dubai, dubai_networks, road, road_blocks, slovenia or simulated.
set -euo pipefail
data=$(realpath "$MATCLI_DATA")
mkdir -p "${2:-out/map-accuracy}" && cd "${2:-out/map-accuracy}"

score() { # TITLE EVALUATE-ARGUMENTS...
    matcli evaluate -q "${@:2}" | python -c '
import json, sys
metrics = json.load(sys.stdin)
def shown(key):
    spread = metrics.get(key + "_std")
    return f"{100 * metrics[key]:.1f}" + ("" if spread is None else f" ± {100 * spread:.1f}")
print(sys.argv[1], shown("pixel_accuracy"), shown("miou"), sep=" | ", flush=True)' "$1"
}

map_both_ways() { # NAME MANIFEST: a table of single-view maps, and one of voted maps
    for way in none voting; do
        matcli predict -q -m "$1.safetensors" "$2" --split test --multiview $way --out-dir "$1-$way" -o "$1-$way.csv"
    done
}

held_out() { # NAME MANIFEST LEGEND TRAIN-ARGUMENTS...: trains on the train rows, and scores the test rows
    SECONDS=0
    matcli train -q "$2" --legend "$3" "${@:4}" -o "$1.safetensors"
    local trained=$SECONDS
    matcli predict -q -m "$1.safetensors" "$2" --split test --out-dir "$1" -o "$1-maps.csv"
    score "$1, trained in $trained s, mapped in $((SECONDS - trained)) s" "$1-maps.csv" --legend "$3" --report "$1.html"
}

on_dubai() { # NAME TRAIN-ARGUMENTS...
    matcli split -q "$data/dubai" --test-samples 'tile[36]' -o dubai.csv
    held_out "dubai-$1" dubai.csv "$data/dubai/legend.csv" "${@:2}"
}

dubai() { on_dubai default; }

dubai_networks() {
    on_dubai fcn --arch fcn --precision fp32
    for arch in fcn pspnet encnet; do on_dubai plain-$arch --arch $arch --plain; done
    matcli predict -q -m dubai-plain-fcn.safetensors dubai.csv --split test --crf --out-dir crf |
        score "plain fcn with --crf" - --legend "$data/dubai/legend.csv"
}

road() { held_out road-official "$data/road-surfaces/official.csv" "$data/road-surfaces/legend.csv"; }

road_blocks() { # The frames are cut into runs of 35, and every fifth run is held out.
    awk -F, -v at="$data/road-surfaces/" 'NR == 1 { print; next }
        { print at $1 "," at $2 "," (int((NR - 2) / 35) % 5 == 2 ? "test" : "train") }' \
        "$data/road-surfaces/official.csv" > road-blocks.csv
    held_out road-blocks road-blocks.csv "$data/road-surfaces/legend.csv"
}

slovenia() {
    echo path,sample,mask,superpixels,anghist > halves.csv
    for half in west:0 east:50; do
        name=${half%:*} && mkdir -p "$name"
        gdal_translate -q -srcwin "${half#*:}" 0 50 101 "$data/slovenia/labels.tif" "$name-labels.tif"
        for view in "$data"/slovenia/ndvi/*.tif; do
            gdal_translate -q -srcwin "${half#*:}" 0 50 101 "$view" "$name/${view##*/}"
            echo "$name/${view##*/},$name,$name-labels.tif,$name-segments.tif,$name.npz" >> halves.csv
        done
        matcli superpixel -q "$name"/*.tif --size 16 -o "$name-segments.tif"
        matcli anghist -q "$name"/*.tif --superpixels "$name-segments.tif" --range -0.2 1 --fine-range 0.3 0.9 -o "$name.npz"
    done
    for test in west east; do
        matcli split halves.csv --test-samples $test -o $test.csv
        for use in no-histograms histograms; do
            matcli train -q $test.csv --arch anglnet --plain --$use -o $use-$test.safetensors
            map_both_ways $use-$test $test.csv
        done
    done
    for way in none voting; do
        for use in no-histograms histograms; do score "anglnet, $use, multiview $way" $use-{west,east}-$way.csv; done
    done
}

simulated() {
    [ -d town ] || matcli example -q satellite town
    make -s -C town stack out/scenes/{north,south}/labels.tif 2> /dev/null
    echo path,sample,mask,superpixels,anghist,split > town.csv
    for side in north:train south:test; do
        at=town/out/scenes/${side%:*}
        for view in "$at"/aligned/*.tif; do echo "$view,${side%:*},$at/labels.tif,$at/segments.tif,$at/hist.npz,${side#*:}"; done
    done >> town.csv
    row() { # NAME SEEDS TRAIN-ARGUMENTS...
        for seed in $2; do
            matcli train -q town.csv --plain --seed "$seed" "${@:3}" -o "$1-$seed.safetensors"
            map_both_ways "$1-$seed" town.csv
        done
        for way in none voting; do score "simulated: $1, multiview $way" "$1"-?-$way.csv; done
    }
    row fcn "0 1 2" --arch fcn --dilation
    row histogram "0 1 2" --arch anglnet --stacks 1
    row stack "0 1 2" --arch anglnet
    row mvcnet 0 --arch mvcnet --dilation
    row resnet50 0 --arch anglnet --backbone resnet50.a1_in1k
    matcli train -q town.csv --arch pixelnet -o pixelnet.safetensors
    matcli predict -q -m pixelnet.safetensors town.csv --split test --out-dir pixelnet | score "simulated: pixelnet" -
}

"$1"
