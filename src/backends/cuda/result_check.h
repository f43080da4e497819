#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/cuda/device.h"

namespace cortado::cuda {

// Tuner::choose() for a convolution, with a ConvolutionCheck of what it times.
std::optional<Launch> choose_checked(Device& device, const Operands& operands, const std::string& problem,
                                     const std::vector<Family>& families, bool tune);

}  // namespace cortado::cuda
