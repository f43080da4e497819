#pragma once

#include "backends/cuda/hopper/kernel_source.h"

namespace cortado::cuda::hopper {

// The weight gradient of a 1 x 1 filter in tf32, which the libraries run at a third of the card's rate. Nothing for any
// other convolution, or for channels so few that memory is the limit.
std::optional<KernelSource> outer_products_source(const kernels::ConvolutionOperands& c, const Resources& resources);

}  // namespace cortado::cuda::hopper
