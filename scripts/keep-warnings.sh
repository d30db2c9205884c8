#!/usr/bin/env bash
# A compiler launcher: runs its arguments, and keeps what they print about OBJECT in OBJECT.warnings.
set -u

object=
previous=
for argument in "$@"; do
  [[ $previous == -o ]] && object=$argument
  previous=$argument
done
[[ -n $object ]] || exec "$@"

LC_ALL=C "$@" 2>"$object.warnings" # In English, for check_warnings in build.sh.
status=$?
cat "$object.warnings" >&2
exit "$status"
