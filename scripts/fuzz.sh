# shellcheck shell=bash
# Implements ./dev fuzz: builds the libFuzzer driver, and runs each target for a fixed time.

command_fuzz() {
  local seconds=${LOCKSTEP_FUZZ_SECONDS:-30}
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || usage_error "LOCKSTEP_FUZZ_SECONDS must be a positive number"
  set_up fuzz
  local folder=$build_dir/fuzz env=$deps/conda-fuzz jobs
  jobs=$(job_count)
  say "Building the fuzzer"
  "$env/bin/cmake" -S "$root/tests/fuzz" -B "$folder" -G Ninja "-DCMAKE_MAKE_PROGRAM=$env/bin/ninja" \
    "-DCMAKE_PREFIX_PATH=$env" "-DCMAKE_CXX_COMPILER=$env/bin/clang++" --log-level=WARNING >/dev/null
  "$env/bin/ninja" -C "$folder" -j "$jobs" >&2

  local known all name status=0
  known=$("$folder/fuzzer" "--prepare=$folder/corpus")
  mapfile -t all <<<"$known"
  for name in "$@"; do
    [[ " ${all[*]} " == *" $name "* ]] || usage_error "no fuzz target '$name'; the targets are ${all[*]}"
  done
  (($# > 0)) || set -- "${all[@]}"
  for name in "$@"; do
    say "Fuzzing $name for $seconds s"
    if PATH=$env/bin:$PATH "$folder/fuzzer" "--target=$name" "-max_total_time=$seconds" -timeout=20 \
      "-dict=$folder/corpus/dictionary" "-artifact_prefix=$folder/$name-" "$folder/corpus/$name" \
      2>"$folder/$name.log"; then
      grep DONE "$folder/$name.log"
    else
      grep -v '^#[0-9]' "$folder/$name.log" >&2
      status=1
    fi
  done
  return "$status"
}
