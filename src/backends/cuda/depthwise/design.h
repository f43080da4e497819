#pragma once

#include <string>
#include <vector>

#include "backends/cuda/depthwise/arguments.h"
#include "kernels/plain_convolution.h"

// Depthwise convolutions with any filter and any number of channels, as far as they can be made without a GPU. The
// kernels of kernels/depthwise.h cover only 3 x 3 and 5 x 5, but need no compiling.
namespace cortado::cuda::depthwise {

// One launch. A strided data gradient has one for each lattice of x, since those meet different taps.
struct Part {
  std::string text;
  Arguments arguments;  // without the scratch and the number of parts
  int groups;           // of channels, each of which is one thread's
  int slice, bands;     // of a weight gradient: the groups of a block, and the bands of the whole filter
};

struct Design {
  std::string name;
  std::vector<Part> parts;
  bool leaves_gaps = false;  // in a data gradient, where no tap meets x
  double cost = 0;           // an estimate, in instructions
};

// A loose fit takes one of a few tile sizes, so that many shapes share a kernel. An exact one cuts the image evenly,
// and leaves out the products with its padding where it can.
enum class Fit : uint8_t { kLoose, kExact };

// The best first. None if the kernels do not cover the convolution.
std::vector<Design> designs_for(const kernels::ConvolutionOperands& c, int multiprocessors, Fit fit = Fit::kLoose);

}  // namespace cortado::cuda::depthwise
