# shellcheck shell=bash
# Makes the Python package of this tree importable, with no install. Sourced.

# stage_package EXTENSION COMMAND puts the built ones into a copy, which lasts until the shell ends.
stage_package() {
  local extension command
  extension=$(realpath "$1") command=$(realpath "$2")
  stage=$(mktemp -d)
  trap 'rm -rf "$stage"' EXIT
  cp -r "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../python/railio" "$stage"
  mkdir "$stage/railio/bin"
  ln -s "$extension" "$stage/railio"
  ln -s "$command" "$stage/railio/bin"
  # The extension looks for the library relative to itself, and has been moved.
  export LD_LIBRARY_PATH=${extension%/*/*}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export PYTHONPATH=$stage PYTHONDONTWRITEBYTECODE=1
}
