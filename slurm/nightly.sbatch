#!/usr/bin/env bash
# A nightly sweep. It requeues itself at its time limit and resumes, then compares with the previous run, prunes
# old runs and notifies. The script's arguments go to `lockstep run`. For `crontab -e` or `scrontab -e`:
#
#   #SCRON --time=5
#   30 1 * * * env -i HOME=$HOME bash -lc 'cd ~/lockstep && sbatch -Q -N2 --gpus-per-node=8 -t 240 slurm/nightly.sbatch cases/nightly/cut'
#
#   LOCKSTEP_BIN       the program; by default build/bin/lockstep
#   LOCKSTEP_NIGHTS    the folder of the nightly runs; by default results/nightly
#   LOCKSTEP_BASELINE  a run to compare with; by default the last nightly run that finished
#   LOCKSTEP_KEEP      how many nightly runs to keep; by default 7
#   LOCKSTEP_REQUEUES  how often a run may be requeued; by default 3
#   LOCKSTEP_NOTIFY    a shell command. It reads the report as Markdown, and gets LOCKSTEP_NIGHT and LOCKSTEP_STATUS
#
#SBATCH --job-name=lockstep-nightly
#SBATCH --dependency=singleton
#SBATCH --output=%x.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
set -uo pipefail
shopt -s nullglob

lockstep=${LOCKSTEP_BIN:-build/bin/lockstep}
nights=${LOCKSTEP_NIGHTS:-results/nightly}
keep=${LOCKSTEP_KEEP:-7} requeues=${LOCKSTEP_REQUEUES:-3} restarts=${SLURM_RESTART_COUNT:-0}
# A folder is pruned only if this file in it holds the folder's name, so a copied or renamed run is kept.
mark=.prunable

ran_to_its_end() { grep -qs '^  "stopped": null' "$night/run.json"; }

# bash runs a trap only between commands, so the sweep runs in the background, and a signal cuts `wait` short.
sweep() {
  local child=''
  trap 'signal=USR1; kill -USR1 $child' USR1
  trap 'signal=TERM; kill -TERM $child' TERM
  "$lockstep" run "$@" --out "$night" --resume &
  child=$!
  while kill -0 "$child" 2>/dev/null; do wait "$child"; done
  trap - TERM
  trap '' USR1
  wait "$child"
}

prune() {
  local all=() needed old
  for old in "$nights"/night-*; do
    [[ ! -f $old/$mark || $(<"$old/$mark") != "${old##*/}" ]] || all+=("$old")
  done
  needed=$(realpath -m "${baseline:-/}")/
  ((${#all[@]} > keep)) || return
  for old in "${all[@]:0:${#all[@]}-keep}"; do
    [[ -L $old || $old -ef $night || $old -ef $nights/latest || $needed == "$(realpath "$old")"/* ]] || rm -rf -- "$old"
  done
}

if [[ ! $keep =~ ^[1-9][0-9]*$ || ! $requeues =~ ^(0|[1-9][0-9]*)$ ]]; then
  echo "LOCKSTEP_KEEP must be a number from 1 up, and LOCKSTEP_REQUEUES one from 0 up" >&2
  exit 2
fi

# A requeued job starts again from the top, under the same id.
night=$nights/night-$(date -u +%Y%m%d-%H%M%S)-$SLURM_JOB_ID
if ((restarts > 0)); then
  for earlier in "$nights"/night-*-"$SLURM_JOB_ID"; do night=$earlier; done
fi
# The baseline is recorded only once, because after a requeue `latest` may be this run.
[[ -d $night ]] || { mkdir -p "$night" && echo "${night##*/}" >"$night/$mark"; }
[[ -e $night/.last-night ]] || realpath -eq "$nights/latest" >"$night/.last-night"
baseline=${LOCKSTEP_BASELINE:-$(cat "$night/.last-night")}
echo "$(date): $night" && exec >>"$night/job.log" 2>&1

signal=''
sweep --recompute-reference "$@"
status=$?
# Cancelled or preempted. After preemption Slurm requeues the job itself.
[[ $signal != TERM ]] || exit "$status"
if [[ $signal == USR1 ]] && ! ran_to_its_end && ((restarts < requeues)); then
  scontrol requeue "$SLURM_JOB_ID" && exit "$status"
fi

summary=$("$lockstep" report "$night" ${baseline:+--baseline "$baseline"} --markdown)
reported=$?
if ((status == 2 || reported == 2)); then
  summary=$(printf 'Something was refused. %s ends:\n\n%s\n\n%s' "$night/job.log" "$(tail "$night/job.log")" "$summary")
fi
((status >= reported)) || status=$reported
echo "$summary" >"$night/summary.md"
if ran_to_its_end; then ln -sfn "${night##*/}" "$nights/latest"; fi
prune
if [[ -n ${LOCKSTEP_NOTIFY:-} ]]; then
  LOCKSTEP_NIGHT=$night LOCKSTEP_STATUS=$status bash -c "$LOCKSTEP_NOTIFY" <<<"$summary" || echo "LOCKSTEP_NOTIFY failed"
fi
exit "$status"
