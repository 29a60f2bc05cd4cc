#!/bin/bash
# Usage: sbatch cpu-only.sbatch search --gallery faces.npy --queries new.npy --out found
#SBATCH --job-name=shardrun
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=1:00:00
set -e

logged=$(stat -L -c %s /dev/stderr)
srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  shardrun "$@"

# If none of the tasks starts, srun says so in the log but exits with 0.
if [ -f /dev/stderr ] && tail -c +$((logged + 1)) /dev/stderr | head -n 100 |
  grep -q '^srun: error: task .* launch failed'; then exit 1; fi
