# shellcheck shell=bash
# ./dev install and ./dev package.

command_install() {
  [[ $# == 1 && -n $1 && $1 != -* ]] || usage_error "install takes one folder, such as ~/.local"
  local prefix
  prefix=$(realpath -m "$1")
  # Found out now, not after minutes of building.
  if ! mkdir -p "$prefix" || [[ ! -w $prefix ]]; then die "cannot write to $prefix"; fi
  set_up build
  build_type=Release build lockstep lockstep-rank
  say "Installing into $prefix"
  DESTDIR='' "$tools/cmake" --install "$build_dir" --prefix "$prefix" >/dev/null
  "$prefix/bin/lockstep-setup"
}

command_package() {
  (($# == 0)) || usage_error "package takes no arguments"
  set_up build
  build_type=Release build lockstep lockstep-rank
  say "Packing"
  "$tools/cpack" --config "$build_dir/CPackConfig.cmake" -B "$build_dir/package" >/dev/null
  rm -rf "$build_dir/package/_CPack_Packages"
  local name
  name=$(sed -n 's/^set(CPACK_PACKAGE_FILE_NAME "\(.*\)")$/\1/p' "$build_dir/CPackConfig.cmake")
  echo "$build_dir/package/$name.tar.gz"
}
