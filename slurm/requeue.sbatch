#!/bin/bash
# Usage: sbatch requeue.sbatch search --gallery faces.npy --queries new.npy --checkpoint saved --out found
#SBATCH --job-name=shardrun
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=2
#SBATCH --time=1:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR2@180
set -e

# Without its GPUs the job should fail, and not run slowly.
[[ " $* " = *" --backend"* ]] || set -- "$@" --backend cuda
logged=$(stat -L -c %s /dev/stderr)

# In an array, the job's own number may stand for all of its tasks.
job=$SLURM_JOB_ID
[ -z "${SLURM_ARRAY_TASK_ID:-}" ] || job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
folder= previous=
for word in "$@"; do
  if [ "$previous" = --checkpoint ] || [[ $word = --checkpoint=* ]]; then folder=${word#--checkpoint=}; fi
  previous=$word
done
saved() { [ ! -f "$folder/shardrun-checkpoint" ] || cksum <"$folder/shardrun-checkpoint"; }
before=$(saved)

# Slurm's warning reaches only this shell, which passes it on to the ranks.
warned=
trap 'warned=1; echo "The time limit is near: saving" >&2; scancel --signal=USR2 "$job" || true' USR2
srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --gpu-bind=none \
  shardrun "$@" &
status=0
wait $! || status=$?
if [ -n "$warned" ] && [ "$status" -gt 128 ]; then
  status=0
  wait $! || status=$?
fi
# 75 means saved. A rank that was slow to exit after that is killed.
if [ "$status" = 75 ] || { [ -n "$warned" ] && [ "$status" -gt 128 ]; }; then
  if [ -n "$warned" ] && [ -n "$folder" ] && [ "$(saved)" = "$before" ]; then
    echo "This run saved no new work before its time limit, so it is not requeued; raise --time" >&2
    exit 1
  fi
  scontrol requeue "$job"
fi
[ "$status" = 0 ] || exit "$status"

# If none of the tasks starts, srun says so in the log but exits with 0.
if [ -f /dev/stderr ] && tail -c +$((logged + 1)) /dev/stderr | head -n 100 |
  grep -q '^srun: error: task .* launch failed'; then exit 1; fi
