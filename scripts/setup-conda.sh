# shellcheck shell=bash
# The conda route: everything from conda-forge, without root. See set_up in setup.sh for the variables.

[[ $deps != *[[:space:]]* ]] ||
  die "conda's compilers do not work from a path with spaces ($deps); set LOCKSTEP_DEPS to a folder without any"

tools=$deps/conda/bin
linters=$deps/conda-lint/bin
python=$tools/python
mpiexec=$tools/mpirun
cmake_settings=(
  "-DCMAKE_PREFIX_PATH=$deps/conda" "-DCMAKE_C_COMPILER=$tools/gcc" "-DCMAKE_CXX_COMPILER=$tools/g++"
  "-DMPI_C_COMPILER=$tools/mpicc"
)

# The packages of an environment file, one a line. `create` takes them with --override-channels in all three
# programs, where `env create` would mix in the user's own channels.
packages_in() { requirements_in "$1" | sed -n '/^dependencies:/,$ s/^ *- *//p'; }

# create_environment NAME PACKAGES
create_environment() {
  local conda packages
  conda=$(find_conda) || die "the conda route needs micromamba, mamba or conda on PATH"
  mapfile -t packages <<<"$2"
  say "Installing from conda-forge into $deps/$1 with ${conda##*/}: ${packages[*]}"
  "$conda" create --yes --quiet --prefix "$deps/$1" --override-channels --channel conda-forge "${packages[@]}" >&2 ||
    die "${conda##*/} failed; running ./dev again starts this step over"
}

set_up_build() {
  local packages
  packages=$(packages_in "$root/environment.yml")
  if [[ $torch == cuda ]]; then
    # CUDA builds exist for fewer versions of PyTorch and Python, so the solver gets some room.
    packages=$(sed -E 's/^pytorch=.*/pytorch>=2.10,<2.14\npytorch=*=cuda*/; s/^python=.*/python>=3.12/' <<<"$packages")
    # The CUDA runtime's headers. NCCL comes with PyTorch.
    packages+=$'\n'cuda-cudart-dev$'\n'cuda-crt-dev_linux-$(uname -m | sed s/x86_64/64/)
  fi
  make_folder conda "$packages" create_environment conda "$packages"
  echo "$torch" >"$deps/stamps/torch"
}

set_up_test() { pip_install conda test; }

# An environment of their own, so that the linters' versions do not constrain the libraries'.
set_up_lint() {
  local packages
  packages=$(packages_in "$root/requirements/lint.yml")
  make_folder conda-lint "$packages" create_environment conda-lint "$packages"
}

set_up_wheel() {
  local packages
  packages=$(packages_in "$root/requirements/wheel.yml" | sed "s/linux-64/linux-$(uname -m | sed s/x86_64/64/)/")
  make_folder conda-wheel "$packages" create_environment conda-wheel "$packages"
  pip_install conda-wheel wheel
  wheel_env=$deps/conda-wheel
  wheel_settings=(
    "CMAKE_PREFIX_PATH=$wheel_env" "CMAKE_C_COMPILER=$wheel_env/bin/gcc" "CMAKE_CXX_COMPILER=$wheel_env/bin/g++"
  )
}

set_up_fuzz() {
  local packages
  packages=$(packages_in "$root/requirements/fuzz.yml")
  make_folder conda-fuzz "$packages" create_environment conda-fuzz "$packages"
}
