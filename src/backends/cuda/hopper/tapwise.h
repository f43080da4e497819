#pragma once

#include <vector>

#include "backends/cuda/hopper/kernel_source.h"

namespace cortado::cuda::hopper {

// The kernels of tapwise.cuh for each shape of block, the fastest first. None if they do not cover the convolution.
std::vector<KernelSource> tapwise_sources(const kernels::ConvolutionOperands& c, const Resources& resources);
constexpr int kTapwiseShapes = 5;

}  // namespace cortado::cuda::hopper
