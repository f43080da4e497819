#pragma once

#include <optional>

#include "backends/cpu/tasks.h"
#include "kernels/plain_convolution.h"

namespace cortado::cpu {

// Nothing if oneDNN declines the convolution.
// It applies no ReLU.
std::optional<Task> prepare_onednn_convolution(const kernels::ConvolutionOperands& p, std::span<std::byte> scratch);

}  // namespace cortado::cpu
