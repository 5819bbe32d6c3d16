#!/usr/bin/env bash
# Checks the job scripts on a running SLURM with two CPUs. Usage: slurm.sh NEW_FOLDER
set -euo pipefail
matcli example -q gtos "$1" && cd "$1"
scripts=pipelines/slurm
submit() { sbatch --parsable --cpus-per-task=1 "$@"; }
finish() { while [ -n "$(squeue -h)" ]; do sleep 0.5; done; }
matcli index data --fold 1 -o views.csv

matcli train -q views.csv --arch lbp -o lbp.safetensors
submit --array=0-3 $scripts/array.sbatch predict views.csv -m lbp.safetensors -o 'part-{}.csv' && finish
cmp <(matcli split part-?.csv --resplit) <(matcli predict views.csv -m lbp.safetensors | matcli split - --resplit)
echo "four shards equal the single run"

training=(train views.csv --arch cnn --size 64 --epochs 40 --stages 2)
submit $scripts/stage.sbatch "${training[@]}" -o whole.safetensors
job=$(submit $scripts/stage.sbatch "${training[@]}" -o requeued.safetensors)
until compgen -G '.requeued*.state/*.npz' > /dev/null; do sleep 0.2; done
scancel --batch --signal=USR1 "$job" # As the time limit would.
until [ "$(squeue -h -j "$job" -o %T)" = PENDING ]; do sleep 0.5; done
scontrol update JobId="$job" StartTime=now && finish
grep 'carrying on' "slurm-$job.out"
cmp whole.safetensors requeued.safetensors
echo "a requeued training ends with the same weights"

submit --ntasks=2 $scripts/workflow.sbatch MODELS=cnn MULTIVIEW=single SIZE=64 MANIFOLD= && finish
cat out/table.md

PROCESSES=2 submit --cpus-per-task=2 $scripts/distributed.sbatch views.csv --arch cnn --size 64 -o two.safetensors && finish
matcli predict -m two.safetensors views.csv | matcli evaluate - > /dev/null
