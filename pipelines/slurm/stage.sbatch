#!/usr/bin/env bash
# Runs one stage.
# Usage: sbatch stage.sbatch train split.csv --arch dep -o dep.safetensors
# Shortly before the time limit, the stage saves its state and the job goes back into the queue to resume.
#SBATCH --job-name=matcli
#SBATCH --cpus-per-task=4
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -uo pipefail

${MATCLI:-matcli} "$@" &
stage=$!
trap 'kill -TERM $stage; wait $stage || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
trap 'kill -TERM $stage 2> /dev/null; wait $stage; exit' TERM
wait $stage
