#!/usr/bin/env bash
# Merges the shards in LOCKSTEP_OUT into one report, and fails if one is missing. array.sh submits it.
#
#SBATCH --job-name=lockstep-merge
#SBATCH --output=lockstep-%j.log
#SBATCH --ntasks=1
#SBATCH --time=30
set -euo pipefail

status=0
"${LOCKSTEP_BIN:-build/bin/lockstep}" report "$LOCKSTEP_OUT" ${LOCKSTEP_BASELINE:+--baseline "$LOCKSTEP_BASELINE"} ||
  status=$?

# A resumed shard rewrites its run.json even if it has nothing left to do, so an older file is stale.
for record in "$LOCKSTEP_OUT"/shard-*/run.json; do
  [[ -e $record && $record -ot $LOCKSTEP_OUT/.submitted ]] || continue
  echo "$record is from an earlier array: this time its shard was refused, killed or never started" >&2
  ((status == 2)) || status=3
done
exit "$status"
