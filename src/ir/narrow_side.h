#pragma once

#include <optional>
#include <vector>

#include "cortado/ops.h"

// Batch statistics from the narrow side of a widening 1 x 1 convolution, whose wide result then need not be stored.
//
// With y = x W' and the centred input c = x - mean(x), the centred result is z = c W', and G = c' c is small. For any u
// of y's shape, with P = u' c, and for factors a, b and k that depend only on the channel:
//
//   mean(y) = W mean(x)                         variance(y) = rows of (W G) * W, summed, / pixels
//   sum(u * z) = rows of P * W, summed
//   dy = a u + b z + k   gives   dx = u (a W) + c (W' b W) + k W
//                                dW = a P + b (W G) + sum(dy) mean(x)'
//
// Centring comes first, so nothing cancels when the mean is large. Each function returns nothing where its rule does
// not apply. They keep no state: the Builder gives the same values to the same calls.
namespace cortado::narrow_side {

std::optional<Moments> moments(Value y, const std::vector<int>& axes);
// y - mean, if `mean` came from moments(y).
Value difference(Value y, Value mean);
Value sum(Value x, const std::vector<int>& axes);
Value data_gradient(Value dy, Value weights, const ConvolutionGeometry& geometry);
Value weight_gradient(Value x, Value dy, const Shape& weights_shape, const ConvolutionGeometry& geometry);

}  // namespace cortado::narrow_side
