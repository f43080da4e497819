#pragma once

#include "cortado/ops.h"
#include "ir/target.h"

namespace cortado {

inline bool is_depthwise(const Shape& weights, const ConvolutionGeometry& geometry) {
  return geometry.groups > 1 && weights[0] == geometry.groups && weights[1] == 1;
}

// Whether the CPU's own direct kernels can run a forward convolution well. They and Winograd's method take the weights
// in Caffe's order too, which saves a copy of them in each pass.
inline bool suits_direct_method(const Target& target, const Shape& weights, const ConvolutionGeometry& geometry) {
  constexpr int64_t kMostTaps = 64, kWidestVector = 16, kLeastFiltersInGroup = 4;
  if (target.gpu || !target.optimize || weights.count(2, weights.rank()) > kMostTaps) return false;
  if (!is_depthwise(weights, geometry)) {
    return geometry.groups == 1 || weights[0] / geometry.groups >= kLeastFiltersInGroup;
  }
  const int64_t side = weights[2];
  return weights.rank() == 4 && weights[0] >= kWidestVector && weights[3] == side && side % 2 == 1 && side > 1 &&
         geometry.stride[0] == geometry.stride[1] && geometry.stride[0] <= 2 &&
         geometry.dilation == std::vector<int64_t>{1, 1};
}

// Whether the CPU's own kernel makes a weight gradient. oneDNN's depthwise kernel takes only the usual 3 x 3 filter,
// and its general ones are several times slower.
inline bool suits_direct_weight_gradient(const Target& target, const Shape& weights,
                                         const ConvolutionGeometry& geometry) {
  constexpr int64_t kWidestVector = 16;
  if (target.gpu || !target.optimize || !is_depthwise(weights, geometry) || weights.rank() != 4) return false;
  const std::vector<int64_t> ones = {1, 1};
  const bool usual = weights[2] == 3 && weights[3] == 3 && geometry.dilation == ones && geometry.pad == ones;
  return weights[0] >= kWidestVector && !usual;
}

}  // namespace cortado
