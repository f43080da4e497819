// The ops of cortado/ops.h that look at windows of an image: pooling, unpooling and LRN.
#include "cortado/error.h"
#include "ir/primitives.h"
#include "ir/tape.h"

namespace cortado {
namespace {

Value image(Value x, DType type) {
  CORTADO_ASSERT(x.shape().rank() == 4);
  return x.builder().dense(x, channels_last(4), type);
}
Value image(Value x) { return image(x, float_type(x)); }

Shape pooled_shape(const Shape& x, const PoolingWindow& window) { return {x[0], x[1], window.out_h, window.out_w}; }

std::vector<Value> emit_pool(PoolOp::Kind kind, const PoolingWindow& w, const std::vector<Value>& inputs,
                             const Shape& shape) {
  std::vector<Builder::OutputSpec> outputs{{shape, float_type(inputs[0]), channels_last(4)}};
  if (kind == PoolOp::Kind::kMax) outputs.push_back({shape, tap_type(w), channels_last(4)});
  const std::string identity = fmt::format("pool {} {} {}", static_cast<int>(kind), shape.to_string(),
                                           join({w.kernel_h, w.kernel_w, w.stride_h, w.stride_w, w.pad_h, w.pad_w}));
  return inputs[0].builder().emit(PoolOp{kind, w}, identity, inputs, outputs);
}

Value emit_lrn(const LrnWindow& w, const std::vector<Value>& inputs) {
  return inputs[0].builder().emit(LrnOp{w, inputs.size() == 2},
                                  fmt::format("lrn {} {} {} {}", w.size, w.alpha, w.beta, w.k), inputs,
                                  {{inputs[0].shape(), float_type(inputs[0]), channels_last(4)}})[0];
}

}  // namespace

Pooled max_pool(Value x, const PoolingWindow& window) {
  if (is_taping(x)) {
    const auto both = taped_results(x, {Call::kMaxPool, {x}, {}, window}, [&] {
      const Pooled results = max_pool(x, window);
      return std::vector{results.values, results.taps};
    });
    return {both[0], both[1]};
  }
  const auto results = emit_pool(PoolOp::Kind::kMax, window, {image(x)}, pooled_shape(x.shape(), window));
  return {results[0], results[1]};
}

Value max_pool_mask(Value x, const PoolingWindow& window) {
  if (is_taping(x)) return taped(x, {Call::kMaxPoolMask, {x}, {}, window}, [&] { return max_pool_mask(x, window); });
  const Value taps = max_pool(x, window).taps;
  // Adding 0.5 keeps the quotient away from whole numbers, where rounding could change its floor.
  const Value tap_row = floor((taps + 0.5) * (1.0 / window.kernel_w));
  const Value row = tap_row + (iota(x, taps.shape(), 2) * window.stride_h - window.pad_h);
  const Value column = taps - tap_row * window.kernel_w + (iota(x, taps.shape(), 3) * window.stride_w - window.pad_w);
  const Value mask = row * static_cast<double>(x.shape()[3]) + column;
  x.builder().remember_mask(mask, {taps, x.shape(), window});
  return mask;
}

Value max_pool_gradient(Value dy, Value taps, const Shape& x_shape, const PoolingWindow& window) {
  if (is_taping(dy))
    return taped(dy, {Call::kMaxPoolGradient, {dy, taps}, {}, window},
                 [&] { return max_pool_gradient(dy, taps, x_shape, window); });
  CORTADO_ASSERT(dy.shape() == pooled_shape(x_shape, window) && taps.shape() == dy.shape());
  return emit_pool(PoolOp::Kind::kMaxGradient, window, {image(dy), image(taps, tap_type(window))}, x_shape)[0];
}

Value average_pool(Value x, const PoolingWindow& window) {
  if (is_taping(x)) return taped(x, {Call::kAveragePool, {x}, {}, window}, [&] { return average_pool(x, window); });
  return emit_pool(PoolOp::Kind::kAverage, window, {image(x)}, pooled_shape(x.shape(), window))[0];
}

Value average_pool_gradient(Value dy, const Shape& x_shape, const PoolingWindow& window) {
  if (is_taping(dy))
    return taped(dy, {Call::kAveragePoolGradient, {dy}, {}, window},
                 [&] { return average_pool_gradient(dy, x_shape, window); });
  CORTADO_ASSERT(dy.shape() == pooled_shape(x_shape, window));
  return emit_pool(PoolOp::Kind::kAverageGradient, window, {image(dy)}, x_shape)[0];
}

Value scatter_planes(Value values, Value index, int64_t height, int64_t width) {
  if (is_taping(index))
    return taped(index, {Call::kScatterPlanes, {values, index}},
                 [&] { return scatter_planes(values, index, height, width); });
  Builder& builder = values.builder();
  CORTADO_ASSERT(values.shape() == index.shape());
  const Shape shape{values.shape()[0], values.shape()[1], height, width};
  const Builder::MaskOrigin* origin = builder.target().optimize ? builder.mask_origin(index) : nullptr;
  if (origin != nullptr && origin->x_shape == shape) {
    return emit_pool(PoolOp::Kind::kUnpool, origin->window, {image(values), origin->taps}, shape)[0];
  }
  return builder.emit(ScatterPlanesOp{}, "scatter_planes " + shape.to_string(),
                      {image(values), image(index, DType::kF32)}, {{shape, float_type(values), channels_last(4)}})[0];
}

Value lrn(Value x, const LrnWindow& window) {
  if (is_taping(x)) return taped(x, {Call::kLrn, {x}, {}, window}, [&] { return lrn(x, window); });
  return emit_lrn(window, {image(x)});
}

Value lrn_gradient(Value x, Value dy, const LrnWindow& window) {
  if (is_taping(x))
    return taped(x, {Call::kLrnGradient, {x, dy}, {}, window}, [&] { return lrn_gradient(x, dy, window); });
  return emit_lrn(window, {image(x), image(dy, float_type(x))});
}

}  // namespace cortado
