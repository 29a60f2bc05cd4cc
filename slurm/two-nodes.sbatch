#!/bin/bash
# Usage: sbatch two-nodes.sbatch search --gallery faces.npy --queries new.npy --out found
#SBATCH --job-name=shardrun
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=2
#SBATCH --time=1:00:00
set -e

# Without its GPUs the job should fail, and not run slowly.
[[ " $* " = *" --backend"* ]] || set -- "$@" --backend cuda
logged=$(stat -L -c %s /dev/stderr)
srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --gpu-bind=none \
  shardrun "$@"

# If none of the tasks starts, srun says so in the log but exits with 0.
if [ -f /dev/stderr ] && tail -c +$((logged + 1)) /dev/stderr | head -n 100 |
  grep -q '^srun: error: task .* launch failed'; then exit 1; fi
