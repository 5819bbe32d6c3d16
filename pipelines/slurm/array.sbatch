#!/usr/bin/env bash
# Runs a stage in shards, as a job array.
# Usage: sbatch --array=0-3 array.sbatch features photos.csv -m model.safetensors -o 'part-{}.npz'
# {} becomes the shard's number. To run only some of the shards again, set SHARDS to their total.
#SBATCH --job-name=matcli
#SBATCH --cpus-per-task=4
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if [[ $* != *'{}'* ]]; then
    echo "array.sbatch: the shards would all write one file; put {} in the output's name" >&2
    exit 2
fi
shard=${SLURM_ARRAY_TASK_ID:?submit this with --array=0-N}
exec ${MATCLI:-matcli} "${@//'{}'/$shard}" --shard "$shard/${SHARDS:-$SLURM_ARRAY_TASK_COUNT}"
