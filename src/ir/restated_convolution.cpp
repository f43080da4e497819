#include "ir/restated_convolution.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "ir/convolution_operands.h"
#include "ir/fusion.h"

namespace cortado {
namespace {

constexpr int64_t kMostFewChannels = 32;  // more fill a product's tile well enough

Op with_shapes(Op op, const Shape& x, const Shape& weights, const Shape& y, const ConvolutionGeometry& geometry) {
  using Kind = ConvolutionOp::Kind;
  const auto reshape = [](View& view, const Shape& shape) {
    view = {view.buffer, view.offset, shape, dense_view(view.buffer, shape, channels_last(shape.rank())).strides};
  };
  const Kind kind = op.as<ConvolutionOp>()->kind;
  op.as<ConvolutionOp>()->geometry = geometry;
  reshape(op.inputs[0], kind == Kind::kDataGradient ? y : x);
  reshape(op.inputs[1], kind == Kind::kWeightGradient ? y : weights);
  reshape(op.outputs[0], kind == Kind::kForward ? y : kind == Kind::kDataGradient ? x : weights);
  return op;
}

// The axis of the filter's taps, if nothing else has a window, and none a stride.
std::optional<int> only_axis(const Shape& weights, const ConvolutionGeometry& g) {
  std::optional<int> found;
  for (int axis = 2; axis < weights.rank(); ++axis) {
    if (g.stride[axis - 2] > 1 || (weights[axis] > 1 ? found.has_value() : g.pad[axis - 2] > 0)) return std::nullopt;
    if (weights[axis] > 1) found = axis;
  }
  return found;
}

// Pixels that are a common divisor apart meet only each other, so a line can be cut into rows of that length.
Op with_dilation_as_width(const Op& op, int axis) {
  const auto [x, weights, y] = convolution_operands(op);
  const ConvolutionGeometry& g = op.as<ConvolutionOp>()->geometry;
  const int64_t pad = g.pad[axis - 2], dilation = g.dilation[axis - 2];
  const int64_t period = std::gcd(std::gcd(dilation, pad), x.shape[axis]);
  if (dilation <= kLargestHaloDilation || period == 1) return op;
  const auto image = [&](const Shape& shape) {
    return Shape{shape[0] * shape.count(2, axis), shape[1], shape[axis] / period,
                 period * shape.count(axis + 1, shape.rank())};
  };
  return with_shapes(op, image(x.shape), {weights.shape[0], weights.shape[1], weights.shape[axis], 1}, image(y.shape),
                     {{1, 1}, {pad / period, 0}, {dilation / period, 1}, g.groups});
}

Op with_windows_as_pixels(const Op& op) {
  const auto [x, weights, y] = convolution_operands(op);
  ConvolutionGeometry g = op.as<ConvolutionOp>()->geometry;
  const int64_t width = weights.shape[-1], channels = x.shape[1];
  if (width == 1 || g.groups > 1 || g.stride.back() != width || g.pad.back() > 0 || g.dilation.back() > 1 ||
      x.shape[-1] % width != 0 || channels > kMostFewChannels) {
    return op;
  }
  g.stride.back() = 1;
  return with_shapes(op, x.shape.with(1, width * channels).with(-1, y.shape[-1]),
                     weights.shape.with(1, width * channels).with(-1, 1), y.shape, g);
}

// The first of the last axes that one window spans from end to end; the rank if there is none.
int first_spanned_axis(const Op& op) {
  const auto [x, weights, y] = convolution_operands(op);
  const ConvolutionGeometry& g = op.as<ConvolutionOp>()->geometry;
  int axis = x.shape.rank();
  while (axis > 2 && weights.shape[axis - 1] == x.shape[axis - 1] && g.pad[axis - 3] == 0) --axis;
  return axis;
}

Op with_axes_as_channels(const Op& op, int first) {
  const auto [x, weights, y] = convolution_operands(op);
  ConvolutionGeometry g = op.as<ConvolutionOp>()->geometry;
  const int kept = first - 2;
  // A convolution needs an axis, so one of size 1 stays if no other does.
  const auto joined = [&](const Shape& shape) {
    Shape result{shape[0], shape[1] * shape.count(first, shape.rank())};
    for (int i = 0; i < kept; ++i) result = result.append(shape[2 + i]);
    return kept > 0 ? result : result.append(1);
  };
  for (std::vector<int64_t>* sizes : {&g.stride, &g.pad, &g.dilation}) sizes->resize(kept);
  return with_shapes(op, joined(x.shape), joined(weights.shape), joined(y.shape),
                     kept > 0 ? g : ConvolutionGeometry{{1}, {0}, {1}, 1});
}

}  // namespace

Op restated_convolution(const Op& op) {
  const Shape& weights = convolution_operands(op).weights.shape;
  const ConvolutionGeometry& g = op.as<ConvolutionOp>()->geometry;
  // The depthwise kernels take any shape, also that of a single channel, which is_depthwise() leaves out.
  if (weights[1] == 1 && weights[0] == g.groups) return op;
  const int spanned = first_spanned_axis(op);
  if (g.groups == 1 && weights.count(spanned, weights.rank()) > 1) return with_axes_as_channels(op, spanned);
  const std::optional<int> axis = only_axis(weights, g);
  return axis ? with_dilation_as_width(op, *axis) : with_windows_as_pixels(op);
}

}  // namespace cortado
