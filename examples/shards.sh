#!/usr/bin/env bash
# Learns a spike-and-slab dictionary, encodes in two shards, and scores a classifier. Usage: shards.sh NEW_FOLDER
set -euo pipefail
matcli example s3c "$1" && cd "$1"

matcli split data --test 0.5 -o split.csv
matcli train split.csv --arch s3c --atoms 128 --patches 20000 --classifier none -o dictionary.safetensors
matcli show dictionary.safetensors -o filters.png
for shard in 0 1; do
    matcli features split.csv -m dictionary.safetensors --shard $shard/2 -o part-$shard.npz
done
matcli train part-*.npz -m dictionary.safetensors -o model.safetensors
matcli predict -m model.safetensors part-*.npz --split test | matcli evaluate - -o metrics.json
