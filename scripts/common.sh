# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# These scripts may run as root, as in a container, and on fewer cores than ranks.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

# Usage: configure_in FOLDER [CMAKE_OPTION]...
configure_in() {
  local folder=$1
  shift
  if [ ! -f "$folder/CMakeCache.txt" ]; then
    set -- -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache "$@"
  fi
  cmake -S . -B "$folder" "$@" >&2
}

# Usage: build_in FOLDER [CMAKE_OPTION]...
build_in() {
  configure_in "$@"
  cmake --build "$1" --parallel "$(nproc)" >&2
}

# Usage: use_python REQUIREMENTS_FILE...
use_python() {
  [ -x .venv/bin/pip ] || python3 -m venv .venv
  .venv/bin/pip install --quiet --upgrade "${@/#/--requirement=}" >&2
  PATH=$PWD/.venv/bin:$PATH
}
