#pragma once

#include "backends/cuda/narrow/design.h"

namespace cortado::cuda::narrow {

// About how long a design takes. The model is fitted to an H200, where it is right to about a tenth.
double estimated_milliseconds(const Design& design, int multiprocessors);

}  // namespace cortado::cuda::narrow
