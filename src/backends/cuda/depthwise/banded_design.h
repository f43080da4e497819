#pragma once

#include <string>
#include <vector>

#include "backends/cuda/depthwise/arguments.h"
#include "kernels/plain_convolution.h"

// Depthwise convolutions on tensor cores, as far as they can be made without a GPU. They take 16-bit types at stride 1,
// on compute capability 8.0 and later, and are compiled for each shape.
namespace cortado::cuda::depthwise::banded {

struct Design {
  std::string name, text;
  Arguments arguments;  // without the scratch and the number of parts
  int slices, bands;    // a grid has a block for each slice, band and part
  int shared_bytes;
};

// A smaller filter waits for memory on any kernel, and a smaller tensor is not worth compiling for.
bool is_worth_timing(const kernels::ConvolutionOperands& c);

// The best first. None if the kernels do not cover the convolution.
std::vector<Design> designs_for(const kernels::ConvolutionOperands& c, int multiprocessors, int most_shared_bytes);

}  // namespace cortado::cuda::depthwise::banded
