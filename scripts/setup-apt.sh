# shellcheck shell=bash
# The apt route: Debian or Ubuntu packages, and PyTorch from PyPI. See set_up in setup.sh for the variables.

tools=/usr/bin
linters=$deps/venv-lint/bin
python=$deps/venv/bin/python
mpiexec=/usr/bin/mpirun.openmpi

install_packages() {
  have apt-get || die "the apt route needs Debian or Ubuntu"
  local package missing=() as_root=()
  for package in $(requirements_in "$root/requirements/apt.txt"); do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    have sudo || die "installing packages needs root; have someone run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing with ${as_root[*]:+sudo }apt-get: ${missing[*]}"
  # One unreachable repository fails the update, though the others may well have what we need.
  "${as_root[@]}" apt-get update -qq >&2 || say "apt-get update failed; trying with the lists at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes -qq --no-install-recommends "${missing[@]}" >"$deps/apt.log" ||
    die "apt-get failed; its output is in $deps/apt.log"
}

create_venv() {
  say "Making a Python environment in $deps/$1"
  /usr/bin/python3 -m venv "$deps/$1"
  "$deps/$1/bin/python" -I -m pip install --quiet --disable-pip-version-check "pip>=22.1"
}

set_up_build() {
  install_packages
  make_folder venv "$(/usr/bin/python3 --version; requirements_in "$root/requirements/torch.txt")" create_venv venv
  pip_install venv torch
  local site_packages
  site_packages=$("$python" -I -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  # /usr comes before any conda environment on PATH, whose libraries were built by another compiler.
  cmake_settings=(
    "-DCMAKE_PREFIX_PATH=$site_packages/torch;/usr" -DCMAKE_C_COMPILER=/usr/bin/gcc
    -DCMAKE_CXX_COMPILER=/usr/bin/g++ -DMPI_C_COMPILER=/usr/bin/mpicc.openmpi
  )
}

set_up_test() { pip_install venv test; }

# Debian and Ubuntu releases each have other versions of the linters, and so other verdicts.
set_up_lint() {
  install_packages
  make_folder venv-lint "$(/usr/bin/python3 --version)" create_venv venv-lint
  pip_install venv-lint lint
}

set_up_wheel() {
  install_packages
  make_folder venv-wheel "$(/usr/bin/python3 --version)" create_venv venv-wheel
  pip_install venv-wheel wheel
  wheel_env=$deps/venv-wheel
  wheel_settings=(CMAKE_PREFIX_PATH=/usr CMAKE_C_COMPILER=/usr/bin/gcc CMAKE_CXX_COMPILER=/usr/bin/g++)
}

set_up_fuzz() { die "fuzzing takes its clang from conda-forge; run LOCKSTEP_SETUP=conda ./dev fuzz"; }
