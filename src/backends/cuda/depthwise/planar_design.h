#pragma once

#include <string>
#include <vector>

#include "backends/cuda/depthwise/planar_layout.h"
#include "kernels/plain_convolution.h"

// Depthwise convolutions on tensor cores that first copy their operands into a plane for each channel, as far as they
// can be made without a GPU. The copies pay for the largest filters, and undo any stride or dilation. They take 16-bit
// types, on compute capability 8.0 and later, and are compiled for each shape.
namespace cortado::cuda::depthwise::planar {

struct Design {
  std::string name, text;
  Arguments arguments;  // without the scratch
  int channels;         // of a slice, which the kernels take as a convolution of its own
  int bundles, chunk;   // the scratch holds a chunk of them
  // The scratch has the copy of the input, that of the output, and then the filters' words or their partial gradients.
  int64_t input_bytes, output_bytes, filter_bytes;
  // For each bundle, though a weight gradient has as many warps for any number of them.
  int64_t input_threads, output_threads, warps;
};

bool is_covered(const kernels::ConvolutionOperands& c);
// A smaller filter does not make up for the copies, and a smaller tensor is not worth compiling for.
bool is_worth_timing(const kernels::ConvolutionOperands& c);

constexpr int kMostDesigns = 3;

// None if the kernels do not cover the convolution, or the scratch is too small.
std::vector<Design> designs_for(const kernels::ConvolutionOperands& c, int multiprocessors, int64_t scratch_bytes);

}  // namespace cortado::cuda::depthwise::planar
