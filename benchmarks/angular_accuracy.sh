#!/usr/bin/env bash
# The thesis's Tables 3.4 and 2.2. Usage: MATCLI_DATA=... angular_accuracy.sh kth6|simulated [WORK]
set -euo pipefail
rules=$(realpath "$(dirname "$0")/../pipelines/gtos.mk") data=$(realpath "$MATCLI_DATA")
mkdir -p "${2:-out/angular-accuracy}" && cd "${2:-out/angular-accuracy}"

kth6() {
    make -s -f "$rules" DATA="$data/kth6" OUT=kth6 SIZE=160 VIEWS=3 MANIFOLD= \
        SPLIT_FLAGS.1="--test-samples '*/sample_[cd]'"
}

simulated() {
    [ -d surfaces ] || matcli example gtos surfaces
    make -s -C surfaces FOLDS='1 3'
    make -s -C surfaces FOLDS='1 3' MODELS='dain dain-final dain-intermediate dain-offset' MULTIVIEW=single MANIFOLD=
}

"$1"
