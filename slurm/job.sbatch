#!/usr/bin/env bash
# Runs one sweep in one job. The script's arguments go to `lockstep run`:
#
#   sbatch --nodes=2 --gpus-per-node=8 --time=4:00:00 slurm/job.sbatch cases/nightly/cut
#
#   LOCKSTEP_BIN  the program; by default build/bin/lockstep
#   LOCKSTEP_OUT  the run folder; by default results/job-ID. A run that is already there is resumed
#
#SBATCH --job-name=lockstep
#SBATCH --output=lockstep-%j.log
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
set -euo pipefail

# array.sh sets the shard count.
[[ -z ${LOCKSTEP_SHARDS:-} ]] || set -- "$@" --shard "$SLURM_ARRAY_TASK_ID/$LOCKSTEP_SHARDS"

# Slurm sends the time limit warning only to this process, so lockstep must replace it.
exec "${LOCKSTEP_BIN:-build/bin/lockstep}" run "$@" --out "${LOCKSTEP_OUT:-results/job-$SLURM_JOB_ID}" --resume
