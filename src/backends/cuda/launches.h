#pragma once

#include <vector>

#include "backends/cuda/device.h"
#include "backends/cuda/operands.h"

namespace cortado::cuda {

// Compiles and chooses the kernels of a plan, and returns a Launch for each op.
std::vector<Launch> prepare_launches(Device& device, const BoundPlan& bound, bool tune);

}  // namespace cortado::cuda
