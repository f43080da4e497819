#pragma once

#include "backends/backend.h"
#include "backends/cuda/courier.h"
#include "backends/cuda/device.h"

namespace cortado::cuda {

// Turns each op into a launch. A Program that is tuned, or that runs a second time, is replayed as one CUDA graph.
std::unique_ptr<Executable> make_executable(Device& device, Courier& courier, const BoundPlan& bound, bool tune);

}  // namespace cortado::cuda
