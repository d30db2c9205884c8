# shellcheck shell=bash
# ./dev wheel and ./dev bundle.

# read_torch_option ARG…: sets torch_release.
read_torch_option() {
  torch_release=$(sed -n 's/^torch==//p' "$root/requirements/torch.txt")
  [[ $# != 1 || $1 != --torch=* ]] || set -- --torch "${1#--torch=}"
  (($# > 0)) || return 0
  [[ $# == 2 && $1 == --torch && $2 =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] ||
    usage_error "$command takes only --torch RELEASE, such as --torch 2.11.0"
  torch_release=$2
  printf '%s\n' 2.7.0 "$torch_release" | sort --version-sort --check=quiet ||
    usage_error "the built-in families need torch 2.7 or later; any wheel runs Python models with torch $torch_release"
}

# run_pip COMMAND ARG…
run_pip() { "$wheel_env/bin/python" -I -m pip "$1" --disable-pip-version-check "${@:2}" >&2; }

# Linking needs torch's own libraries, but not the gigabytes of CUDA that those load.
download_torch() {
  say "Downloading torch $torch_release from PyPI into $deps/torch-$torch_release"
  run_pip install --quiet --root-user-action=ignore --no-deps --no-compile --target "$deps/torch-$torch_release" \
    "torch==$torch_release" || die "pip could not download torch $torch_release"
}

set_up_wheel_torch() { make_folder "torch-$torch_release" "$torch_release" download_torch; }

# Sets wheel to the file's path.
build_wheel() {
  set_up wheel wheel_torch
  local folder=$build_dir/wheel/torch-$torch_release jobs packages setting options=()
  jobs=$(job_count)
  packages=$("$wheel_env/bin/python" -I -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  for setting in "${wheel_settings[@]}" LOCKSTEP_PORTABLE=ON LOCKSTEP_LIBTORCH=ON LOCKSTEP_CUDA=ON LOCKSTEP_NCCL=ON \
    "LOCKSTEP_TORCH_PACKAGE=$deps/torch-$torch_release/torch" "MPI_C_COMPILER=$wheel_env/bin/mpicc" \
    "CUDART_INCLUDE_DIR=$packages/nvidia/cu13/include" "NCCL_LIBRARY=$packages/nvidia/nccl/lib/libnccl.so.2"; do
    options+=(--config-settings "cmake.define.$setting")
  done

  say "Building a wheel for torch $torch_release"
  rm -rf "$folder/unbundled" "$folder/dist"
  PATH=$wheel_env/bin:$PATH CMAKE_BUILD_PARALLEL_LEVEL=$jobs run_pip wheel --no-build-isolation --no-deps \
    --config-settings "build-dir=$folder/cmake" "${options[@]}" --wheel-dir "$folder/unbundled" "$root" ||
    die "the wheel did not build"
  say "Adding its libraries"
  PATH=$wheel_env/bin:$PATH LD_LIBRARY_PATH=$wheel_env/lib auditwheel repair --wheel-dir "$folder/dist" \
    --exclude 'libmpi.so*' --exclude 'libtorch*' --exclude 'libc10*' "$folder"/unbundled/*.whl 2>"$folder/auditwheel.log" ||
    die "auditwheel failed; its output is in $folder/auditwheel.log"
  wheel=$(printf '%s' "$folder"/dist/*.whl)
}

command_wheel() {
  read_torch_option "$@"
  build_wheel
  echo "$wheel"
}

command_bundle() {
  read_torch_option "$@"
  build_wheel
  local bundle=$build_dir/bundle
  say "Collecting the bundle"
  rm -rf "$bundle"
  mkdir -p "$bundle/wheels" "$bundle/source"
  local download=(download --quiet --dest "$bundle/wheels" --only-binary :all: --python-version 3.12)
  # bench/gpu/install.py names the same releases of diffusers.
  run_pip "${download[@]}" "$wheel" diffusers==0.40.0 jsonschema pip || die "pip could not download the bundle's wheels"
  run_pip "${download[@]}" --no-deps diffusers==0.38.0 || die "pip could not download the bundle's wheels"
  # These are large, and a host that has transformers has them.
  rm -f "$bundle"/wheels/{numpy,hf_xet}-*
  tar --create --directory "$root" --exclude __pycache__ --exclude build --exclude results \
    bench cases examples schemas tests/system | tar --extract --directory "$bundle/source"
  mv "$bundle/source/bench/gpu/run.sh" "$bundle"
  echo "$bundle"
}
