# What the scripts share: installing packages and building. Messages go to standard error.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
build=$(readlink -m "${GANN_BUILD:-$root/build}")
cache=${XDG_CACHE_HOME:-${HOME:-$build}/.cache}/gann

# Debian's packages, each with something that shows it is there, from whatever source.
BUILD_PACKAGES=(build-essential:cc build-essential:stdio.h cmake:cmake ninja-build:ninja pkg-config:pkg-config
  luajit:luajit libluajit-5.1-dev:luajit.pc lua-argparse:argparse.lua libopenblas-dev:openblas.pc
  liblapacke-dev:lapacke.pc libsleef-dev:sleef.pc libjansson-dev:jansson.pc zlib1g-dev:zlib.pc
  libjpeg-dev:libjpeg.pc libspng-dev:spng.pc libexif-dev:libexif.pc libstb-dev:stb.pc libedit-dev:libedit.pc
  libprotobuf-c-dev:libprotobuf-c.pc protobuf-c-compiler:protoc-c libonnx-dev:/usr/include/onnx/onnx.proto)
FASHION_MNIST=dataset-fashion-mnist:/usr/share/datasets/fashion-mnist

say() { echo "gann: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# Whether a path (or pattern), pkg-config module, header, Lua module, Python module or command exists.
present() {
  case $1 in
    /*) compgen -G "$1" ;;
    *.pc) pkg-config --exists "${1%.pc}" ;;
    *.h) cc -E - <<<"#include <$1>" ;;
    *.lua) luajit -e "require '${1%.lua}'" ;;
    *.py) python3 -c "import ${1%.py}" ;;
    *) command -v "$1" ;;
  esac >/dev/null 2>&1
}

# Prints the package of each PACKAGE:SIGN whose sign is absent.
missing_packages() {
  local entry
  for entry; do present "${entry#*:}" || echo "${entry%%:*}"; done | uniq
}

apt_get() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >&2 </dev/null
}

# Installs those of the PACKAGE:SIGN arguments that are missing, or else lists them and fails.
need_packages() {
  local missing
  mapfile -t missing < <(missing_packages "$@")
  [ ${#missing[@]} -gt 0 ] || return 0
  if present apt-get && { [ "$(id -u)" = 0 ] || present sudo; }; then
    say "installing ${missing[*]}"
    (
      flock 9 # scripts may run side by side
      apt_get update || true # one stale source need not stop the rest
      apt_get install -y --no-install-recommends "${missing[@]}"
    ) 9<"$root/scripts/common.sh" && return
  fi
  say "please install these packages (by their Debian names): ${missing[*]}"
  return 1
}

# Passes on the compiler's and CMake's complaints, and says once that a build is under way.
show_build() {
  local line announced=
  while IFS= read -r line; do
    case $line in
      \[*\]\ Building* | \[*\]\ Linking*)
        [ "$announced" ] || say "building in $build"
        announced=yes
        ;;
      '-- gann: '*) echo "${line#-- }" ;;
      \[*\]\ * | ninja:\ [En]* | --\ * | The\ following\ files\ were\ * | \ \ [+-]/*) ;;
      *) echo "$line" ;;
    esac
  done >&2
}

# Whether the build folder is configured with every given NAME=VALUE.
configured_with() {
  local setting
  [ -f "$build/build.ninja" ] || return
  for setting; do grep -q "^${setting%%=*}:[A-Z]*=${setting#*=}\$" "$build/CMakeCache.txt" || return; done
}

# The CUDA back end takes minutes to compile, so the scripts build it only where it can run.
wants_cuda() {
  if [ -e /dev/nvidiactl ] || [ -e /dev/dxg ]; then echo "${GANN_CUDA:-ON}"; else echo "${GANN_CUDA:-OFF}"; fi
}

# Said outright, so that a build folder notices when MPI is installed later.
wants_mpi() {
  if present mpicc; then echo "${GANN_MPI:-ON}"; else echo OFF; fi
}

# Brings the build up to date with the given CMake settings, one process at a time.
build_gann() {
  mkdir -p "$build"
  (
    flock 9
    if [ ! "$build/packages-checked" -nt "$root/scripts/common.sh" ]; then
      need_packages "${BUILD_PACKAGES[@]}" || exit
      touch "$build/packages-checked"
    fi
    if [ -f "$build/Makefile" ]; then # the user has run CMake there
      cmake "${@/#/-D}" "$build" >/dev/null && cmake --build "$build" -j "$(nproc)" >/dev/null
      exit
    fi
    set -- "GANN_CUDA=$(wants_cuda)" "GANN_MPI=$(wants_mpi)" "$@"
    configured_with "$@" || cmake -S "$root" -B "$build" -G Ninja "${@/#/-D}" 2>&1 | show_build || exit
    NINJA_STATUS='[%f/%t] ' ninja -C "$build" -j "$(nproc)" 2>&1 | show_build
  ) 9>"$build/lock" </dev/null || die "the build failed"
}
