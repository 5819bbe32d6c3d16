#!/usr/bin/env bash
# Runs a whole workflow, with each recipe as a job step.
# Usage: sbatch workflow.sbatch -f pipelines/satellite.mk DATA=scenes
# The arguments are Make's. Near the time limit the job goes back into the queue, and Make resumes from there.
#SBATCH --job-name=matcli
#SBATCH --ntasks=4
#SBATCH --cpus-per-task=4
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -uo pipefail

make -j "$SLURM_NTASKS" LAUNCHER="srun --exact --nodes=1 --ntasks=1 --cpus-per-task=$SLURM_CPUS_PER_TASK" "$@" &
trap 'scontrol requeue "$SLURM_JOB_ID"; wait; exit' USR1
wait $!
