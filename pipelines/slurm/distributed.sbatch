#!/usr/bin/env bash
# Trains on several nodes.
# Usage: sbatch --nodes=2 --gpus-per-node=4 distributed.sbatch split.csv --arch dep -o dep.safetensors
# PROCESSES is the number of processes on each node. The default is one for each GPU.
# The processes meet at HEAD_NODE. The default is the node that runs this script.
#SBATCH --job-name=matcli
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

processes=${PROCESSES:-${SLURM_GPUS_ON_NODE:-1}}
export OMP_NUM_THREADS=$(( SLURM_CPUS_PER_TASK > processes ? SLURM_CPUS_PER_TASK / processes : 1 ))
# Since SLURM 22.05, srun does not inherit --cpus-per-task from the job.
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$processes" --rdzv-backend c10d \
    --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "${HEAD_NODE:-$SLURMD_NODENAME}:$(( 20000 + SLURM_JOB_ID % 9000 ))" -m matcli train "$@"
