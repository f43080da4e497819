#pragma once

#include <optional>

#include "backends/cuda/operands.h"

namespace cortado::cuda {

// A 2-D convolution of any direction on tensor cores, for any number of channels, with its bias and ReLU. It reads its
// operands straight from the cache, so it suits those that are over in microseconds, where cuDNN's time goes into
// padding channels and filling its pipeline. Nothing if the op is not of that kind, or if the card runs code that was
// compiled for a compute capability below 8.0.
std::optional<Launch> prepare_small_convolution(const ConvolutionOp& convolution, const Operands& operands,
                                                int warps_per_multiprocessor);

}  // namespace cortado::cuda
