#pragma once

#include <span>
#include <vector>

#include "backends/cuda/operands.h"

namespace cortado::cuda {

// For each op, the earlier ones that it must wait for because they touch the same memory, less those that it already
// waits for through another. Everything else may run side by side.
std::vector<std::vector<int>> find_waits(const BoundPlan& bound, std::span<const Launch> launches);

}  // namespace cortado::cuda
