# shellcheck shell=bash
# Configures and builds, with what set_up found.

build_type=Quick
unity=ON

configure() {
  local settings=(
    -S "$root" -B "$build_dir" -G Ninja "-DCMAKE_MAKE_PROGRAM=$tools/ninja" "${cmake_settings[@]}"
    "-DLOCKSTEP_PYTHON=$python" "-DLOCKSTEP_MPIEXEC=$mpiexec" -DLOCKSTEP_KEEP_WARNINGS=ON -DLOCKSTEP_LIBTORCH=ON
    "-DLOCKSTEP_ENVIRONMENT=${python%/bin/python}" "-DCMAKE_BUILD_TYPE=$build_type" "-DLOCKSTEP_UNITY=$unity"
  )
  # CMake remembers where it found each library, so other dependencies need an empty cache.
  local stamp=$build_dir/dev.stamp wanted
  wanted=$(printf '%s\n' "${settings[@]}" && cat "$deps/stamps/$([[ $route == conda ]] && echo conda || echo venv)")
  [[ -f $stamp && -f $build_dir/build.ninja && $(<"$stamp") == "$wanted" ]] && return

  say "Configuring $build_dir"
  rm -rf "$stamp" "$build_dir/CMakeCache.txt" "$build_dir/CMakeFiles"
  "$tools/cmake" "${settings[@]}" --log-level=WARNING >/dev/null
  echo "$wanted" >"$stamp"
}

# One at a time, so that `lint` and `test` may run side by side. Some cluster file systems have no locks.
run_ninja() (
  exec {lock}>"$build_dir/dev.lock"
  flock "$lock" 2>/dev/null || true
  "$tools/ninja" -C "$build_dir" "$@" {lock}>&-
)

# build TARGET…
build() {
  local jobs
  jobs=$(job_count)
  configure
  say "Building $*"
  run_ninja -j "$jobs" "$@" >&2
}

# Fails if the compiler warned about any object, whenever that was built. -Werror would do the same, but would
# either break a user's build under a newer compiler or rebuild everything between `build` and `test`.
check_warnings() {
  run_ninja -t cleandead >/dev/null # Objects whose sources are gone.
  local file warned=false
  while IFS= read -r -d '' file; do
    if [[ -f ${file%.warnings} ]] && grep --quiet 'warning:' "$file"; then
      cat "$file" >&2
      warned=true
    fi
  done < <(find "$build_dir" -name '*.warnings' -print0)
  [[ $warned == false ]] || die "the compiler's warnings above count as errors"
}
