#pragma once

#include "backends/cuda/hopper/kernel_source.h"

namespace cortado::cuda::hopper {

// A weight gradient in tf32, which the libraries run at a third of the card's rate or less. It takes any dilation, and
// strides, which the halo kernels do not. Nothing for groups, for volumes, or for channels so few that memory is the
// limit.
std::optional<KernelSource> outer_products_source(const kernels::ConvolutionOperands& c, const Resources& resources);

}  // namespace cortado::cuda::hopper
