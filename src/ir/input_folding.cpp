#include "ir/input_folding.h"

#include <algorithm>

#include "ir/primitives.h"

namespace cortado {
namespace {

constexpr int64_t kMostInputChannels = 4;
constexpr int64_t kMostFoldedChannels = 64;
// Below this many pixels a plain convolution is over before folding would be.
constexpr int64_t kLargeImage = int64_t{64} * 64;
// Indices are floats.
constexpr int64_t kMostElementsPerImage = int64_t{1} << 24;

double real(int64_t number) { return static_cast<double>(number); }

// For whole numbers. The half keeps the quotient clear of rounding.
Value quotient(Value a, int64_t b) { return floor((a + 0.5) * (1 / real(b))); }

// An image as one axis [N, C * H * W, 1, 1], in whichever order it is stored, with the strides of C, H and W.
struct FlatImage {
  Value elements;
  Strides strides;

  explicit FlatImage(Value x) {
    Builder& builder = x.builder();
    const AxisOrder order = builder.view(x).is_dense(row_major(4)) ? row_major(4) : channels_last(4);
    strides = dense_view(kNoBuffer, x.shape(), order).strides;
    elements = reshape(permute(x, order), {x.shape()[0], x.shape().count(1, 4), 1, 1});
  }
  Value index(Value channel, Value row, Value column) const {
    return channel * real(strides[1]) + row * real(strides[2]) + column * real(strides[3]);
  }
};

}  // namespace

std::optional<InputFolding> InputFolding::choose(Value x, const Shape& weights, const Shape& y,
                                                 const ConvolutionGeometry& geometry) {
  const Target& target = x.builder().target();
  if (!target.gpu || !target.optimize || weights.rank() != 4 || geometry.groups != 1 ||
      weights[1] > kMostInputChannels || geometry.dilation != std::vector<int64_t>{1, 1} || x.shape().count() == 0 ||
      x.shape().count(1, 4) > kMostElementsPerImage) {
    return std::nullopt;
  }

  InputFolding folding;
  folding.weights_ = weights;
  for (int i = 0; i < 2; ++i) {
    const int64_t kernel = weights[2 + i];
    folding.axes_[i] = {kernel, geometry.stride[i], geometry.pad[i], std::min(geometry.stride[i], kernel), y[2 + i]};
  }
  auto& [rows, columns] = folding.axes_;
  if (rows.stride == 1 && columns.stride == 1) {
    if (y[2] * y[3] < kLargeImage) return std::nullopt;
    // Folding a whole row of the filter multiplies the input's size, up to half that of the output.
    if (2 * weights[1] * columns.kernel <= weights[0] && x.builder().may_trade_memory_for_speed())
      columns.block = columns.kernel;
  }

  const int64_t vector = 16 / size_of(target.activation_type());
  const int64_t channels = weights[1] * rows.block * columns.block;
  folding.folded_channels_ = (channels + vector - 1) / vector * vector;
  if (folding.folded_channels_ == weights[1] || folding.folded_channels_ > kMostFoldedChannels ||
      folding.weights_shape().count(1, 4) > kMostElementsPerImage ||
      folding.folded_channels_ * x.shape()[0] * (y[2] + rows.taps()) * (y[3] + columns.taps()) > Shape::kMaxCount) {
    return std::nullopt;
  }
  return folding;
}

Value InputFolding::fold(Value source, int64_t height, int64_t width, std::array<int64_t, 2> step,
                         std::array<int64_t, 2> pad) const {
  const Shape& from = source.shape();
  const Shape shape{from[0], folded_channels_, height, width};
  // A folded channel is (row in the block, column in the block, channel).
  const Value folded = iota(source, shape, 1);
  const Value pixel = quotient(folded, from[1]);
  const Value block_row = quotient(pixel, axes_[1].block);
  const Value channel = folded - pixel * real(from[1]);
  const Value row = iota(source, shape, 2) * real(step[0]) + (block_row - real(pad[0]));
  const Value column =
      iota(source, shape, 3) * real(step[1]) + (pixel - block_row * real(axes_[1].block) - real(pad[1]));
  const Value inside = less(block_row, real(axes_[0].block)) * greater_equal(row, 0) * less(row, real(from[2])) *
                       (greater_equal(column, 0) * less(column, real(from[3])));

  const FlatImage image(source);
  // One table of indices serves all samples.
  const Value index = exact(where(inside, image.index(channel, row, column), -1));
  return where(less(index, 0), 0, gather(image.elements, 1, index));
}

Value InputFolding::fold_input(Value x) const {
  const auto& [rows, columns] = axes_;
  x = x.builder().dense(x, x.builder().view(x).is_dense(row_major(4)) ? row_major(4) : channels_last(4),
                        x.builder().target().activation_type());
  return fold(x, rows.outputs + rows.taps() - 1, columns.outputs + columns.taps() - 1, {rows.stride, columns.stride},
              {rows.pad, columns.pad});
}

Value InputFolding::fold_weights(Value weights) const {
  return fold(weights, axes_[0].taps(), axes_[1].taps(), {axes_[0].block, axes_[1].block}, {0, 0});
}

Value InputFolding::unfold_weights(Value folded) const {
  const Value row = iota(folded, weights_, 2);
  const Value column = iota(folded, weights_, 3);
  const Value tap_row = quotient(row, axes_[0].block);
  const Value tap_column = quotient(column, axes_[1].block);
  const Value pixel =
      (row - tap_row * real(axes_[0].block)) * real(axes_[1].block) + (column - tap_column * real(axes_[1].block));
  const FlatImage image(folded);
  return gather(image.elements, 1,
                image.index(pixel * real(weights_[1]) + iota(folded, weights_, 1), tap_row, tap_column));
}

}  // namespace cortado
