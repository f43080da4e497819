#pragma once

#include "backends/cuda/operands.h"

namespace cortado::cuda {

// The Tuner's stopwatch on a GPU.
float time_launch(const Launch& launch, float to_beat, cudaStream_t stream);

}  // namespace cortado::cuda
