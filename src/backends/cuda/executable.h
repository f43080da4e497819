#pragma once

#include "backends/backend.h"
#include "backends/cuda/device.h"
#include "backends/cuda/transfers.h"

namespace cortado::cuda {

// Turns each op into a launch. A Program that is tuned, or that runs a second time, is replayed as one CUDA graph.
std::unique_ptr<Executable> make_executable(Device& device, Transfers& transfers, const BoundPlan& bound, bool tune);

}  // namespace cortado::cuda
