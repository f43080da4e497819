#pragma once

#include "backends/cuda/device.h"

namespace cortado::cuda::depthwise {

// What families() will compile. Without `tune`, only the first way is wanted.
std::vector<std::string> kernel_texts(const Device& device, const Operands& operands, int64_t scratch_limit, bool tune);
// The ways to run a depthwise convolution on own kernels, for the Tuner. None for any other convolution.
std::vector<Family> families(Device& device, const Operands& operands, int64_t scratch_limit);

}  // namespace cortado::cuda::depthwise
