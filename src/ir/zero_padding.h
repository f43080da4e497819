#pragma once

#include "cortado/ops.h"

// Zeros that give a product the sizes that a GPU's libraries are good at.
namespace cortado {

// x, followed along `axis` by zeros up to `size`.
Value zero_padded(Value x, int axis, int64_t size);

// A large product of matrices whose rows do not fill vectors, from copies whose rows do. Null where that would not pay.
Value padded_matmul(Value a, Value b);

// A convolution in groups is also a plain one, whose weights are zero between the groups. Where channels are few the
// added products cost nothing, while cuDNN's grouped engines can take a hundred times as long as a copy.
class BlockDiagonal {
 public:
  static bool pays(const Builder& builder, const Shape& weights, const Shape& y, const ConvolutionGeometry& geometry);

  BlockDiagonal(const Shape& weights, const ConvolutionGeometry& geometry);

  Value spread(Value weights) const;
  Value blocks_of(Value spread_weights) const;

  Shape weights_shape() const { return weights_.with(1, weights_[1] * groups_); }
  const ConvolutionGeometry& geometry() const { return geometry_; }

 private:
  // Of each filter's group.
  Value first_channel(Value peer) const;

  Shape weights_;
  ConvolutionGeometry geometry_;
  int64_t groups_;
};

}  // namespace cortado
