#pragma once

#include <optional>

#include "cortado/ops.h"

// A 1 x 1 filter at a stride is one at stride 1 on some of the pixels, and then gets the fusions and the algebra of
// such products. Picking the pixels is pooling with a window of one, whose gradient spreads them out again among zeros.
namespace cortado {

class Subsampling {
 public:
  // Nothing where it would not pay.
  static std::optional<Subsampling> choose(const Builder& builder, const Shape& x, const Shape& weights,
                                           const ConvolutionGeometry& geometry);
  // The one whose spread() made `value`, and in `picked` what that was given.
  static std::optional<Subsampling> behind(Value value, Value& picked);

  Value pick(Value x) const { return average_pool(x, window_); }
  Value spread(Value picked) const { return average_pool_gradient(picked, x_, window_); }

  Shape picked_shape() const { return {x_[0], x_[1], window_.out_h, window_.out_w}; }
  static ConvolutionGeometry geometry() { return {{1, 1}, {0, 0}, {1, 1}, 1}; }

  // These keep work on the picked pixels. Each is null unless its gradients were spread out.
  static Value sum_of(Value a, Value b);
  static Value relu_gradient_of(Value y, Value dy);

 private:
  Subsampling(const Shape& x, const PoolingWindow& window) : x_(x), window_(window) {}

  Shape x_;
  PoolingWindow window_;
};

}  // namespace cortado
