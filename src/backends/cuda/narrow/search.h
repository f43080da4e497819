#pragma once

#include <vector>

#include "backends/cuda/narrow/design.h"

namespace cortado::cuda::narrow {

struct Resources {
  int multiprocessors = 0;
  int shared_bytes = 0;  // that a block can have
  int64_t scratch_bytes = 0;
};

constexpr int kMostDesigns = 3;

// The likeliest to be fastest first. None if the kernels do not cover the convolution, or nothing fits.
std::vector<Design> designs_for(const kernels::ConvolutionOperands& c, const Resources& resources);

}  // namespace cortado::cuda::narrow
