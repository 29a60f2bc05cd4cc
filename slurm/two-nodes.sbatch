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
srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --gpu-bind=none \
  shardrun "$@"
