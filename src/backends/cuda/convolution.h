#pragma once

#include "backends/cuda/device.h"

namespace cortado::cuda {

// The fastest of cuDNN's engines, cuBLASLt for a 1x1 filter, and the own depthwise kernels.
// What prepare_convolution() is likely to compile, so that all can be compiled at once.
std::vector<std::string> convolution_kernel_texts(const Device& device, const Operands& operands, bool tune);

Launch prepare_convolution(Device& device, const Operands& operands, bool tune);

}  // namespace cortado::cuda
