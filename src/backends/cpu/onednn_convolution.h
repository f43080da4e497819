#pragma once

#include <optional>

#include "backends/cpu/tasks.h"
#include "kernels/plain_convolution.h"

namespace cortado::cpu {

// Whether oneDNN is known to get this convolution wrong.
bool trips_onednn(const kernels::ConvolutionOperands& p);

// Nothing if oneDNN declines the convolution.
// It applies no ReLU.
std::optional<Task> prepare_onednn_convolution(const kernels::ConvolutionOperands& p, std::span<std::byte> scratch);

}  // namespace cortado::cpu
