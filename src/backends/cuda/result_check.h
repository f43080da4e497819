#pragma once

#include <functional>

#include "backends/cuda/device.h"

namespace cortado::cuda {

// Gives `tune` what the Tuner needs to make a ConvolutionCheck, and then puts back what that has overwritten.
void with_result_check(Device& device, const Operands& operands,
                       const std::function<void(const std::function<ResultCheck()>&)>& tune);

}  // namespace cortado::cuda
