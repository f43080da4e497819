# shellcheck shell=bash
# Sourced by the other scripts: moves to the repository's root, and gives them ways to install and to build.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Outside the clone, so that a fresh one finds it warm.
export CORTADO_CACHE=${CORTADO_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cortado-build}
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1

step() { printf '\n== %s\n' "$*"; }

# install_packages NAME...: installs those that are missing, by their names in Debian and Ubuntu.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Make sure that it has its own form of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  step "Installing ${missing[*]}"
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { echo "That needs root, and there is no sudo." >&2; return 1; }
    as_root=(sudo)
  fi
  # One unreachable source fails the update, though the packages may well come from another.
  "${as_root[@]}" apt-get update -qq || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l \
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}"
}

# install_build_packages [NAME...]: what the build needs, and more. CUDA and cuDNN are never installed.
install_build_packages() {
  install_packages g++ cmake make ninja-build ccache mold python3-venv protobuf-compiler libprotobuf-dev \
    libgoogle-glog-dev libgflags-dev libfmt-dev nlohmann-json3-dev libdnnl-dev liblmdb-dev libleveldb-dev libhdf5-dev \
    libjpeg-dev libpng-dev libtiff-dev libwebp-dev zlib1g-dev libonnx-dev libgtest-dev "$@"
}

# Puts a Python with the packages of tests/requirements.txt first on the PATH.
use_python_tools() {
  local python=/usr/bin/python3 tools
  [[ -x $python ]] || python=python3
  tools=$CORTADO_CACHE/python-$({ "$python" --version; cat tests/requirements.txt; } | sha256sum | cut -c1-12)
  if [[ ! -e $tools/complete ]]; then
    step "Installing the Python packages for tests in $tools"
    "$python" -m venv --clear "$tools"
    "$tools/bin/pip" install --quiet --no-input --no-deps --only-binary=:all: -r tests/requirements.txt
    touch "$tools/complete"
  fi
  PATH=$tools/bin:$PATH
}

# configure [CMAKE_OPTION...]
configure() {
  # The toolkit's usual place is not on the PATH after a plain installation, or under sudo.
  [[ ! -x /usr/local/cuda/bin/nvcc ]] || PATH=$PATH:/usr/local/cuda/bin
  cmake --preset default "$@"
}

# One job for each core, as far as there are 2 GiB of memory for each.
build() {
  local jobs
  jobs=$(awk -v cores="$(cores)" '/^MemTotal/ { n = int($2 / 2097152); print (n < 1 ? 1 : n < cores ? n : cores) }' \
    /proc/meminfo)
  cmake --build build --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}"
}

cores() { env -u OMP_NUM_THREADS nproc; }
