# What the scripts that test the CUDA back end without a GPU share.
# shellcheck shell=bash source=common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/common.sh"

# Builds targets of tests/cuda in a folder of the main build: FOLDER, whether to use nvcc, TARGET...
build_cuda_tests() {
  local core=$build/libgann.so
  build_gann
  local build=$build/$1 settings=("GANN_CORE=$core" "GANN_CUDA=$2")
  [ -z "${GANN_CUDA_ARCHITECTURES:-}" ] || settings+=("GANN_CUDA_ARCHITECTURES=$GANN_CUDA_ARCHITECTURES")
  shift 2
  configured_with "${settings[@]}" ||
    cmake -S "$root/tests/cuda" -B "$build" -G Ninja "${settings[@]/#/-D}" 2>&1 | show_build
  ninja -C "$build" -j "$(nproc)" "$@" 2>&1 | show_build || die "the build failed"
}
