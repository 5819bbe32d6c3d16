#!/usr/bin/env bash
# Li and Fritz's tables. Usage: MATCLI_DATA=... coding_accuracy.sh fmd|kth6|scales|transfer|neighbours [WORK]
# In one WORK folder, `scales` uses what `kth6` has made, and `neighbours` what `transfer` has.
set -euo pipefail
rules=$(realpath "$(dirname "$0")/../pipelines/s3c.mk") data=$(realpath "$MATCLI_DATA")
mkdir -p "${2:-out/coding-accuracy}" && cd "${2:-out/coding-accuracy}"
run() { make -s -j2 -f "$rules" "$@"; }
baselines='lbp lbp-uniform lbp-rotation lbp-both texton mlbp kmeans autoencoder'
two_samples=(DATA="$data/kth6" SPLITS=cd SPLIT_FLAGS.cd="--test-samples '*/sample_[cd]'" PATCH_SIZES=12)

fmd() {
    run DATA="$data/fmd" OUT=fmd DICTIONARY=shared PUBLISHED=fmd \
        METHODS="$baselines sparse-6 sparse-12 s3c s4c ms4c ms4c-colour s4c-colour-signed"
    run DATA="$data/fmd" OUT=fmd DICTIONARY=shared METHODS="mlbp s3c-12 s4c ms4c" CLASSIFIERS="logistic knn"
}

kth6() {
    run "${two_samples[@]}" OUT=kth6 PUBLISHED=kth METHODS="$baselines sparse s3c s4c ms4c-12 ms4c-12-colour"
}

scales() { # Only the classifier is held to the scales; the dictionary has seen them all.
    for method in s3c-12 ms4c-12; do
        matcli split kth6/features/$method.cd.0.npz --test-samples '*/sample_[cd]' -o scales.npz
        for subset in 6 4,8 4,6,8 2,4,6,8,10; do # KTH-TIPS2 numbers its nine scales from 2.
            for classifier in linear exp-chi2; do
                matcli train -q scales.npz --where scale=$subset --classifier $classifier |
                    matcli predict -m - scales.npz | matcli evaluate -q - -o "scales/$method-$subset.$classifier.json"
            done
        done
    done
    matcli table scales/*.json
}

neighbours() {
    for sample in a b c d; do
        matcli split transfer-kth6/features/s3c-12.other.0.npz --test-samples "*/sample_$sample" -o three.npz
        matcli train -q three.npz --classifier knn --neighbours 3 | matcli predict -m - three.npz -o three-$sample.csv
    done
    matcli evaluate three-?.csv -o three.json
}

transfer() {
    run "${two_samples[@]}" OUT=transfer-kth6 METHODS=s3c DICTIONARY="$data/fmd"
    run DATA="$data/fmd" OUT=transfer-fmd METHODS=s3c-12 DICTIONARY="$data/kth6"
}

"$1"
