#!/usr/bin/env bash
# Learn a spike-and-slab dictionary from simulated photos, encode them in two shards, and score a classifier.
# Usage: examples/shards.sh NEW_FOLDER
set -euo pipefail
matcli example s3c "$1"
cd "$1"

# Learn the dictionary from the training photos. With --classifier none, the model is only an encoder.
matcli split data --test 0.5 -o split.csv
matcli train split.csv --arch s3c --atoms 128 --patches 20000 --classifier none -o dictionary.safetensors
matcli show dictionary.safetensors -o filters.png

# The shards are independent. On a cluster, each would be a job of its own.
for shard in 0 1; do
    matcli features split.csv -m dictionary.safetensors --shard $shard/2 -o part-$shard.npz
done

# A stage joins the shards when it is given all of them.
matcli train part-*.npz -m dictionary.safetensors -o model.safetensors
matcli predict -m model.safetensors part-*.npz --split test | matcli evaluate - -o metrics.json
