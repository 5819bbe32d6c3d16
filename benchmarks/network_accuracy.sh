#!/usr/bin/env bash
# The networks of thesis chapter 3 on ResNet-18: FMD half/half, and single- against multi-scale training on kth6.
# Usage: MATCLI_DATA=... benchmarks/network_accuracy.sh WORK_DIR
# Finished runs are kept in WORK_DIR, so it can be stopped and started again.
set -euo pipefail
work=$1

# run SPLIT NAME [options of `matcli train`]
run() {
    [ -f "$work/$2.csv" ] && return
    matcli train -q "$work/$1.csv" "${@:3}" -o "$work/$2.safetensors"
    matcli predict -q -m "$work/$2.safetensors" "$work/$1.csv" --split test -o "$work/$2.csv"
}

score() {
    printf '%-22s' "$1" >&2
    matcli evaluate "$work/$1"-?.csv -o "$work/$1.json"
    grep calibration_error "$work/$1.json" >&2
}

# fmd NAME [options of `matcli train`]
fmd() {
    for seed in 0 1 2; do
        matcli split "$MATCLI_DATA/fmd" --test 0.5 --seed "$seed" -o "$work/half$seed.csv"
        run "half$seed" "fmd-$1-$seed" "${@:2}"
    done
    score "fmd-$1"
}

for arch in dep cnn bilinear deepten fv-cnn; do fmd "$arch" --arch "$arch"; done
fmd frozen --backbone resnet18.tv_in1k
fmd frozen-288 --backbone resnet18.tv_in1k --size 288

# These photos are 200 px wide, so a larger input would add nothing.
matcli split "$MATCLI_DATA/kth6" --test-samples '*/sample_[cd]' -o "$work/kth6.csv"
for arch in dep cnn bilinear deepten; do
    for scale in single multi; do
        run kth6 "kth6-$arch-$scale-0" --arch "$arch" --size 160 "--$scale-scale"
        score "kth6-$arch-$scale"
    done
done
