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
    libjpeg-dev libpng-dev libtiff-dev libwebp-dev libpugixml-dev zlib1g-dev libonnx-dev libgtest-dev "$@"
  use_recent_build_tools
}

# is_older VERSION LEAST
is_older() { ! printf '%s\n' "$2" "$1" | sort --version-sort --check=quiet; }

# Ubuntu 22.04's g++ and CMake are too old. It has a later g++ beside its own, and Kitware puts CMake on PyPI.
use_recent_build_tools() {
  if [[ -z ${CXX:-} ]] && command -v g++ >/dev/null && is_older "$(g++ -dumpversion)" 12; then
    install_packages g++-12
    export CC=gcc-12 CXX=g++-12 CUDAHOSTCXX=${CUDAHOSTCXX:-g++-12}
  fi
  if is_older "$(cmake --version | awk 'NR == 1 { print $3 }')" 3.25; then
    local tools=$CORTADO_CACHE/cmake
    if [[ ! -x $tools/bin/cmake ]]; then
      step "Installing a later CMake in $tools"
      python3 -m venv --clear "$tools"
      "$tools/bin/pip" install --quiet --no-input --only-binary=:all: cmake==3.31.6
    fi
    PATH=$tools/bin:$PATH
  fi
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
build_jobs() {
  local jobs
  jobs=$({ cores; echo $(($(memory_bytes) >> 31)); } | least)
  echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$((jobs > 0 ? jobs : 1))}"
}

build() { cmake --build build --parallel "$(build_jobs)"; }

# The least of the whole numbers among the lines of the input.
least() { grep -xE '[0-9]+' | sort -n | sed -n 1p; }

# control_groups CONTROLLER [ROOT]: the folders of this process's control groups, and of all above them. ROOT, here
# and below, is where /proc and /sys are looked for.
control_groups() {
  local controllers path
  [[ -r ${2:-}/proc/self/cgroup ]] || return 0
  while IFS=: read -r _ controllers path; do
    [[ -z $controllers || ,$controllers, == *,$1,* ]] || continue
    while echo "${2:-}/sys/fs/cgroup${controllers:+/$1}$path" && [[ $path == */* ]]; do path=${path%/*}; done
  done <"${2:-}/proc/self/cgroup"
}

# cores [ROOT]: those of the affinity mask, or fewer under a CPU quota.
# shellcheck disable=SC2120
cores() {
  local group quota period
  {
    env -u OMP_NUM_THREADS nproc
    control_groups cpu "${1:-}" | while read -r group; do
      read -r quota period <<<"$(cat "$group"/cpu.{max,cfs_quota_us,cfs_period_us} 2>/dev/null | xargs)"
      [[ ! $quota =~ ^[0-9]+$ ]] || echo $(((quota + period - 1) / period))
    done
  } | least
}

# memory_bytes [ROOT]: what the machine has, or less under a limit.
# shellcheck disable=SC2120
memory_bytes() {
  local group
  {
    echo $(($(awk '/^MemTotal/ { print $2 }' "${1:-}/proc/meminfo") * 1024))
    control_groups memory "${1:-}" | while read -r group; do
      cat "$group"/memory.{max,limit_in_bytes} 2>/dev/null || true
    done
  } | least
}
