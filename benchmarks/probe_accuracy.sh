#!/usr/bin/env bash
# Accuracy of a frozen model on FMD and kth6. The encoder sees no labels, so each set is encoded once for all splits.
# Usage: MATCLI_DATA=... benchmarks/probe_accuracy.sh WORK_DIR [options of `matcli train`]
set -euo pipefail
work=$1
shift
encoder=$work/encoder.safetensors

encode() {
    [ -f "$encoder" ] || matcli train "$MATCLI_DATA/$1" --classifier none "${@:2}" -o "$encoder"
    [ -f "$work/$1.npz" ] || matcli features "$MATCLI_DATA/$1" -m "$encoder" -o "$work/$1.npz"
}

# run DATA_SET NAME [options of `matcli split`]
run() {
    matcli split "$work/$1.npz" "${@:3}" -o "$work/split.npz"
    matcli train -q "$work/split.npz" |
        matcli predict -m - "$work/split.npz" --split test -o "$work/$2.csv"
}

score() {
    echo "$1" >&2
    matcli evaluate "$work/$1"-*.csv -o "$work/$1.json" --report "$work/$1.html"
}

encode fmd "$@"
for seed in 0 1 2 3 4; do run fmd "fmd-half-$seed" --test 0.5 --seed "$seed"; done
score fmd-half
for fold in $(seq 10); do run fmd "fmd-10fold-$fold" --folds 10 --fold "$fold"; done
score fmd-10fold

encode kth6 "$@"
for pair in ab ac ad bc bd cd; do run kth6 "kth6-$pair" --test-samples "*/sample_[$pair]"; done
score kth6
