# shellcheck shell=bash
# ./dev lint and ./dev format.

# Sorts the named files, or else all of the project's, into cpp_files, python_files, shell_files and web_files.
collect_files() {
  local files=() file
  for file in "$@"; do
    [[ -f $file ]] || usage_error "no such file: $file"
    files+=("$(realpath --relative-to="$root" "$file")")
  done
  cd "$root" || exit
  if (($# == 0)); then
    git rev-parse --git-dir >/dev/null || die "finding the project's files needs a git checkout"
    mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)
  fi
  cpp_files=() python_files=() shell_files=() web_files=()
  for file in "${files[@]}"; do
    [[ -f $file ]] || continue
    case $file in
      *.cpp | *.h) cpp_files+=("$file") ;;
      *.py) python_files+=("$file") ;;
      *.js | *.css) web_files+=("$file") ;;
      # What ./dev sources shares its variables, so it is checked as a part of it.
      dev | scripts/*.sh)
        [[ -x $file ]] || file=dev
        [[ " ${shell_files[*]} " == *" $file "* ]] || shell_files+=("$file")
        ;;
      *.sh | *.sbatch) shell_files+=("$file") ;;
      *) if sed 1q "$file" | grep --quiet -E '^#!.*[/ ](ba)?sh$'; then shell_files+=("$file"); fi ;;
    esac
  done
  ((${#cpp_files[@]} + ${#python_files[@]} + ${#shell_files[@]} + ${#web_files[@]} > 0)) ||
    usage_error "none of these files is C++, Python, JavaScript, CSS or a shell script"
}

# run_linter NAME COMMAND…: notes a failure and goes on, so that one run shows everything.
run_linter() {
  say "$1"
  "${@:2}" || failed+=("$1")
}

lint_python() {
  run_linter "ruff check" "$linters/ruff" check --quiet "${python_files[@]}"
  run_linter "ruff format" "$linters/ruff" format --quiet --diff "${python_files[@]}"
  local file sources=()
  for file in "${python_files[@]}"; do
    [[ $file != python/* && $file != bench/* && $file != scripts/* ]] || sources+=("$file")
  done
  ((${#sources[@]} == 0)) || run_linter mypy "$linters/mypy" --python-executable "$python" "${sources[@]}"
}

# Neither Debian nor Biome's makers on PyPI offer it, so only the conda route has it.
has_biome() {
  ((${#web_files[@]} > 0)) || return 1
  [[ $route == conda ]] && return
  say "Leaving out JavaScript and CSS: Biome comes only with the conda route"
  return 1
}

lint_cpp() {
  local jobs
  jobs=$(job_count)
  run_linter clang-format "$linters/clang-format" --dry-run --Werror "${cpp_files[@]}"
  configure
  run_ninja build.ninja >/dev/null # Brings compile_commands.json up to date.
  run_linter clang-tidy "$python" scripts/tidy.py --linters "$linters" --build "$build_dir" --jobs "$jobs" \
    "${cpp_files[@]}"
}

# Finds a source that compiles only because another in its folder includes what it needs. Unoptimised, to be quick.
build_without_unity() {
  local build_dir=$build_dir/no-unity build_type=None unity=OFF
  build all
  check_warnings
}

command_lint() {
  local without_unity=false
  if [[ ${1:-} == --no-unity ]]; then
    without_unity=true
    shift
  fi
  collect_files "$@"
  set_up build test lint
  if (($# == 0)); then
    build all
    check_warnings
  fi
  [[ $without_unity == false ]] || build_without_unity
  failed=()
  ((${#shell_files[@]} == 0)) || run_linter shellcheck "$linters/shellcheck" -x --check-sourced "${shell_files[@]}"
  ((${#python_files[@]} == 0)) || lint_python
  if has_biome; then run_linter biome "$linters/biome" ci --error-on-warnings "${web_files[@]}"; fi
  ((${#cpp_files[@]} == 0)) || lint_cpp
  ((${#failed[@]} == 0)) || die "lint failed: $(printf '%s, ' "${failed[@]}" | sed 's/, $//')"
  say "Lint passed"
}

command_format() {
  collect_files "$@"
  set_up lint
  ((${#cpp_files[@]} == 0)) || "$linters/clang-format" -i "${cpp_files[@]}"
  if has_biome; then "$linters/biome" check --write --linter-enabled=false "${web_files[@]}"; fi
  if ((${#python_files[@]} > 0)); then
    "$linters/ruff" check --quiet --select I --fix-only "${python_files[@]}"
    "$linters/ruff" format --quiet "${python_files[@]}"
  fi
}
