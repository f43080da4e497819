# Cortado on NVIDIA's image. docs/installing.md says how to use it.
ARG CUDA=13.0.1
ARG SYSTEM=ubuntu24.04

FROM nvidia/cuda:${CUDA}-cudnn-devel-${SYSTEM} AS build
COPY scripts/common.sh /source/scripts/
RUN bash -euc 'source /source/scripts/common.sh; install_build_packages dpkg-dev'
COPY . /source
# No card is visible here, so the default serves them all. Name your own, as in "86;89", for a shorter build.
ARG CUDAARCHS
RUN bash -euo pipefail -c 'source /source/scripts/common.sh; \
      configure -DCORTADO_TESTS=OFF -DCORTADO_REQUIRE_CUDA=ON; build; \
      cpack --config build/CPackConfig.cmake -B /package'

FROM nvidia/cuda:${CUDA}-cudnn-runtime-${SYSTEM}
COPY --from=build /package/*.deb /tmp/
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/cortado_*.deb \
    && rm -rf /tmp/cortado_*.deb /var/lib/apt/lists/*
WORKDIR /workspace
# Compiled kernels and the tuner's choices outlive the container in the folder that is mounted here.
ENV CORTADO_CACHE_DIR=/workspace/.cache/cortado
ENTRYPOINT ["cortado"]
