#pragma once

#include "backends/cuda/device.h"

namespace cortado::cuda {

// The fastest of cuDNN's engines, cuBLASLt for a 1x1 filter, and the own depthwise kernels.
Launch prepare_convolution(Device& device, const Operands& operands, bool tune);

}  // namespace cortado::cuda
