#pragma once

#include "backends/cuda/device.h"

namespace cortado::cuda {

// What the two below are likely to compile, so that it can be compiled side by side.
std::vector<std::string> convolution_kernel_texts(const Device& device, const Operands& operands, bool tune);
// See Tuner::survey().
void survey_convolution(Device& device, const Operands& operands);
// The fastest of cuDNN's engines, cuBLASLt's products and the own kernels.
Launch prepare_convolution(Device& device, const Operands& operands, bool tune);

}  // namespace cortado::cuda
