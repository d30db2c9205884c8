# shellcheck shell=bash
# Messages and small helpers for ./dev.

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'dev: %s\n' "$*" >&2
  exit 1
}

usage_error() {
  printf 'dev: %s (see ./dev help)\n' "$*" >&2
  exit 2
}

have() { command -v "$1" >/dev/null; }

# One job for each core, but no more than fit in memory: a compiler that reads ATen takes about 1.5 GB.
job_count() {
  if [[ -n ${LOCKSTEP_JOBS:-} ]]; then
    [[ $LOCKSTEP_JOBS =~ ^[1-9][0-9]*$ ]] || usage_error "LOCKSTEP_JOBS must be a positive number"
    echo "$LOCKSTEP_JOBS"
    return
  fi
  # nproc obeys OMP_NUM_THREADS, which clusters often set to 1.
  awk -v cores="$(env -u OMP_NUM_THREADS nproc)" \
    '/^MemTotal/ { fit = int($2 / 1500000); print fit < 1 ? 1 : fit < cores ? fit : cores }' /proc/meminfo
}
