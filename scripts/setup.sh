# shellcheck shell=bash
# Installs dependencies, by conda or by apt and pip. Each step is skipped while its stamp matches what was asked for.

# set_up PART…, of build, test, lint, fuzz and wheel. Sets:
#   deps     the folder that holds everything installed
#   python   the interpreter that has torch
#   tools    the folder of cmake, ctest and ninja
#   linters  the folder of clang-format, clang-tidy, ruff, mypy and shellcheck
#   mpiexec  the MPI launcher
#   cmake_settings  what tells CMake where the rest is
#   wheel_env, wheel_settings  the environment that builds wheels, and CMake's settings for it
set_up() {
  [[ $(uname -s) == Linux ]] || die "set-up supports Linux only"
  deps=$(realpath -m "${LOCKSTEP_DEPS:-$root/.deps}")
  choose_route
  choose_torch
  if [[ $route == conda ]]; then
    # shellcheck source=scripts/setup-conda.sh
    source "$root/scripts/setup-conda.sh"
  else
    # shellcheck source=scripts/setup-apt.sh
    source "$root/scripts/setup-apt.sh"
  fi

  mkdir -p "$deps/stamps"
  local lock part
  exec {lock}>"$deps/stamps/lock"
  if ! flock --nonblock "$lock" 2>/dev/null; then
    say "Waiting for any other set-up of $deps"
    flock "$lock" || true # Some cluster file systems have no locks.
  fi
  for part in "$@"; do "set_up_$part"; done
  # Dependencies in another folder may serve several checkouts.
  [[ $deps != "$root/.deps" ]] || add_package_to_environment
  exec {lock}>&-
}

# Makes `import lockstep` and `pytest --lockstep` work with $python.
add_package_to_environment() {
  local folder
  for folder in "${python%/bin/python}"/lib/python3*/site-packages; do
    [[ ! -d $folder || -f $folder/lockstep.pth ]] || echo "$root/python" >"$folder/lockstep.pth"
  done
}

# An installation keeps its route, even if a conda has appeared on PATH or left it since.
choose_route() {
  route=${LOCKSTEP_SETUP:-}
  if [[ -z $route ]]; then
    if [[ -f $deps/stamps/conda ]]; then
      route=conda
    elif [[ -f $deps/stamps/venv ]]; then
      route=apt
    elif find_conda >/dev/null; then
      route=conda
    elif have apt-get; then
      route=apt
    else
      die "set-up needs micromamba, mamba, conda or apt-get; docs/install.md shows how to build without it"
    fi
  fi
  [[ $route == conda || $route == apt ]] || usage_error "LOCKSTEP_SETUP must be conda or apt, not '$route'"
}

# After `conda init` these are shell functions, which a script does not inherit, but their variables remain.
find_conda() {
  local name
  for name in micromamba mamba "${MAMBA_EXE:-}" conda "${CONDA_EXE:-}"; do
    command -v "$name" && return
  done
}

# A CUDA installation stays when ./dev next runs on a login node without a GPU.
choose_torch() {
  torch=${LOCKSTEP_TORCH:-}
  if [[ -z $torch ]]; then
    torch=cpu
    if [[ -f $deps/stamps/torch ]]; then
      torch=$(<"$deps/stamps/torch")
    elif [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]]; then
      torch=cuda
    fi
  fi
  [[ $torch == cpu || $torch == cuda ]] || usage_error "LOCKSTEP_TORCH must be cpu or cuda, not '$torch'"
}

# is_current STAMP WANTED
is_current() { [[ -f $deps/stamps/$1 && $(<"$deps/stamps/$1") == "$2" ]]; }

# What a list of requirements asks for, without its comments.
requirements_in() { sed -E 's/[[:space:]]*#.*//; /^$/d' "$1"; }

# make_folder NAME WANTED COMMAND…: runs COMMAND, which makes $deps/NAME from nothing, unless that is current.
# The stamp is emptied first, so an interrupted step starts over. It also marks the folder as ours to delete.
make_folder() {
  local name=$1 wanted="$deps"$'\n'"$2" # An environment holds absolute paths, so moving it spoils it.
  shift 2
  [[ -d $deps/$name ]] && is_current "$name" "$wanted" && return
  if [[ -e $deps/$name && ! -f $deps/stamps/$name ]]; then
    die "$deps/$name was not made by ./dev; move it away, or set LOCKSTEP_DEPS to another folder"
  fi
  : >"$deps/stamps/$name"
  rm -rf "${deps:?}/$name" "$deps/stamps/$name".*
  "$@"
  echo "$wanted" >"$deps/stamps/$name"
}

# pip_install NAME LIST: adds requirements/LIST.txt to the environment $deps/NAME.
pip_install() {
  local name=$1 list=requirements/$2.txt stamp=$1.$2 wanted
  wanted=$(requirements_in "$root/$list")
  is_current "$stamp" "$wanted" && return
  say "Installing $list from PyPI into $deps/$name"
  "$deps/$name/bin/python" -I -m pip install --quiet --disable-pip-version-check --no-warn-script-location \
    --root-user-action=ignore --requirement "$root/$list" ||
    die "pip failed; running ./dev again goes on from here"
  echo "$wanted" >"$deps/stamps/$stamp"
}
