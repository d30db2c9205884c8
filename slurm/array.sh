#!/usr/bin/env bash
# Submits a sweep as an array of shards, and a job that merges them when all have ended:
#
#   slurm/array.sh 16 --nodes=1 --gpus-per-node=8 --time=2:00:00 -- cases/nightly/whole
#
# The options before `--` are sbatch's, for each shard. The arguments after it go to `lockstep run`.
#
#   LOCKSTEP_BIN            the program; by default build/bin/lockstep
#   LOCKSTEP_OUT            the folder of the shards; by default results/array-DATE. Shards there are resumed
#   LOCKSTEP_BASELINE       a run to compare the merged one with
#   LOCKSTEP_MERGE_OPTIONS  sbatch options for the merge, such as "--account=vision --partition=cpu"
set -euo pipefail

if [[ ! ${1:-} =~ ^[1-9][0-9]*$ || " $* " != *" -- "?* ]]; then
  echo "usage: $0 SHARDS [SBATCH_OPTION…] -- CASE|FOLDER… [FLAG…]" >&2
  exit 2
fi
here=$(dirname "${BASH_SOURCE[0]}")
export LOCKSTEP_SHARDS=$1 LOCKSTEP_OUT=${LOCKSTEP_OUT:-results/array-$(date +%Y%m%d-%H%M%S)-$$}
shift
options=()
while [[ $1 != -- ]]; do options+=("$1") && shift; done
shift
read -ra merge_options <<<"${LOCKSTEP_MERGE_OPTIONS:-}"

# The merge must not mistake an earlier array's results for this one's.
[[ ! -d $LOCKSTEP_OUT ]] || touch "$LOCKSTEP_OUT/.submitted"

# sbatch appends ";CLUSTER" to the id if there are several clusters.
array=$(sbatch --parsable --export=ALL --array="0-$((LOCKSTEP_SHARDS - 1))" --output=lockstep-%A_%a.log \
  "${options[@]}" "$here/job.sbatch" "$@")
echo "shards: job ${array%;*}, into $LOCKSTEP_OUT"
# afterany, because a shard that finds a divergence exits non-zero, and the report is still needed.
merge=$(sbatch --parsable --export=ALL --dependency="afterany:${array%;*}" "${merge_options[@]}" "$here/merge.sbatch")
echo "merge: job ${merge%;*}"
