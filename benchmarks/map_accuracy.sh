#!/usr/bin/env bash
# Accuracy of the scene models. Usage: MATCLI_DATA=... map_accuracy.sh dubai|slovenia|simulated [WORK]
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

dubai() {
    matcli split "$data/dubai" --test-samples 'tile[36]' -o dubai.csv
    for arch in fcn pspnet encnet; do
        SECONDS=0
        matcli train -q dubai.csv --arch $arch --legend "$data/dubai/legend.csv" -o $arch.safetensors
        title="$arch, trained in $SECONDS s"
        matcli predict -q -m $arch.safetensors dubai.csv --split test --out-dir $arch -o $arch.csv
        score "$title" $arch.csv --legend "$data/dubai/legend.csv" --report $arch.html
    done
    matcli predict -q -m fcn.safetensors dubai.csv --split test --crf --out-dir crf |
        score "fcn + CRF" - --legend "$data/dubai/legend.csv"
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
            matcli train -q $test.csv --arch anglnet --$use -o $use-$test.safetensors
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
            matcli train -q town.csv --seed "$seed" "${@:3}" -o "$1-$seed.safetensors"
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
