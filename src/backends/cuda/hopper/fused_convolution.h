#pragma once

#include <memory>
#include <span>

#include "backends/cuda/epilogue.h"

namespace cortado::cuda::hopper {

// A halo convolution and its epilogue as one kernel. Null if that does not cover them.
std::unique_ptr<FusedKernel> fused_convolution(const BoundPlan& bound, std::span<const Op> fusion, int multiprocessors);

}  // namespace cortado::cuda::hopper
