// What the host and wide.cuh agree on. NVRTC reads it too, after hopper/arguments.h and kernels/recurrence.h.
#pragma once

#ifndef __CUDACC_RTC__
#include "backends/cuda/hopper/arguments.h"
#include "kernels/recurrence.h"
#endif

namespace cortado::cuda::recurrent {

constexpr int kChainThreads = hopper::kWarpgroupThreads + 32;  // the last warp only copies

// Each has a line of the cache to itself.
struct alignas(128) Arrivals {
  unsigned count;
};

// The maps have the axes [row][gate][unit], with one gate in the forward direction.
struct WideArguments {
  hopper::TensorMap weights, first_hidden, results;
  kernels::RecurrenceOperands p;
  Arrivals* arrivals;  // [block][chain][2], which start as zeros
  float* parts;        // of a gradient's product, as [gate][stream][unit]
};

}  // namespace cortado::cuda::recurrent
