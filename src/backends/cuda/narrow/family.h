#pragma once

#include <string>
#include <vector>

#include "backends/cuda/device.h"
#include "backends/cuda/tuner.h"

namespace cortado::cuda::narrow {

// The ways to run a convolution on the kernels of design.h.
Family family(Device& device, const Operands& operands, int64_t scratch_limit);
// Those of its kernels that are timed in the first round.
std::vector<std::string> kernel_texts(const Device& device, const Operands& operands, int64_t scratch_limit);

}  // namespace cortado::cuda::narrow
