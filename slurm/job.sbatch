#!/usr/bin/env bash
# One sweep in one job. What follows this file's name goes to `lockstep run`:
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

# array.sh sets the count.
[[ -z ${LOCKSTEP_SHARDS:-} ]] || set -- "$@" --shard "$SLURM_ARRAY_TASK_ID/$LOCKSTEP_SHARDS"

# Slurm warns only this process of the time limit, so lockstep must take its place.
exec "${LOCKSTEP_BIN:-build/bin/lockstep}" run "$@" --out "${LOCKSTEP_OUT:-results/job-$SLURM_JOB_ID}" --resume
