#pragma once

#include "cortado/ops.h"
#include "ir/target.h"

namespace cortado {

constexpr int kLargestNarrowDilation = 64;

// Whether every card that can run the target takes these groups as they are, on the kernels of backends/cuda/narrow.
bool has_narrow_groups(const Target& target, const Shape& weights, const ConvolutionGeometry& geometry);

}  // namespace cortado
