#!/usr/bin/env bash
# Merges the shards in LOCKSTEP_OUT into one report, and fails if one is missing. array.sh submits it.
#
#SBATCH --job-name=lockstep-merge
#SBATCH --output=lockstep-%j.log
#SBATCH --ntasks=1
#SBATCH --time=30
set -euo pipefail

exec "${LOCKSTEP_BIN:-build/bin/lockstep}" report "$LOCKSTEP_OUT" ${LOCKSTEP_BASELINE:+--baseline "$LOCKSTEP_BASELINE"}
