#pragma once

#include <memory>
#include <span>

#include "backends/cuda/epilogue.h"

namespace cortado::cuda::hopper {

// A depthwise convolution that is_small_depthwise(), with its epilogue or alone. Null if its channels do not fill whole
// vectors.
std::unique_ptr<FusedKernel> depthwise_kernel(const BoundPlan& bound, std::span<const Op> fusion);

}  // namespace cortado::cuda::hopper
