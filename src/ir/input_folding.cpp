#include "ir/input_folding.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/primitives.h"

namespace cortado {
namespace {

constexpr int64_t kMostInputChannels = 4;
constexpr int64_t kMostFoldedChannels = 1024;
// Below this many pixels a plain convolution is over before folding would be, unless a large filter takes so many
// products for each channel of an image.
constexpr int64_t kLargeImage = int64_t{64} * 64, kManyProducts = int64_t{1} << 22;
// Indices are floats.
constexpr int64_t kMostElementsPerImage = int64_t{1} << 24;

double real(int64_t number) { return static_cast<double>(number); }

// For whole numbers. The half keeps the quotient clear of rounding.
Value quotient(Value a, int64_t b) { return floor((a + 0.5) * (1 / real(b))); }

// Row-major if it is stored so, else channels-last.
AxisOrder storage_order(Value x) {
  const int rank = x.shape().rank();
  return x.builder().view(x).is_dense(row_major(rank)) ? row_major(rank) : channels_last(rank);
}

// Makes any sum of offsets negative.
constexpr double kOutside = -0x1p26;

// An image as one axis [N, all the rest, 1...], in whichever order it is stored, with the strides of its own axes.
struct FlatImage {
  Value elements;
  Strides strides;

  explicit FlatImage(Value x) : strides(dense_view(kNoBuffer, x.shape(), storage_order(x)).strides) {
    elements = along(rows(permute(x, storage_order(x)), 1), 0, x.shape().rank());
  }
  Value offset(int axis, Value position) const { return position * real(strides[axis]); }

  // The elements at the sum of these offsets, and 0 where one is kOutside.
  Value at(std::vector<Value> parts) const {
    // Many samples share one table of indices. For a few it would outweigh them, so each axis has a small one.
    const bool shares_table = elements.shape()[0] >= 8;
    if (!shares_table) std::ranges::transform(parts, parts.begin(), exact);
    Value index = std::accumulate(parts.begin() + 1, parts.end(), parts[0]);
    if (shares_table) index = exact(index);
    return where(less(index, 0), 0, gather(elements, 1, index));
  }
};

}  // namespace

std::optional<InputFolding> InputFolding::choose(Builder& builder, const Shape& x, const Shape& weights, const Shape& y,
                                                 const ConvolutionGeometry& geometry) {
  const Target& target = builder.target();
  const int rank = weights.rank();
  const auto all_ones = [](const std::vector<int64_t>& sizes) {
    return std::ranges::all_of(sizes, [](int64_t size) { return size == 1; });
  };
  if (!target.gpu || !target.optimize || rank > 5 || geometry.groups != 1 || weights[0] * weights[1] == 1 ||
      weights[1] > kMostInputChannels || !all_ones(geometry.dilation) || x.count() == 0 ||
      x.count(1, rank) > kMostElementsPerImage) {
    return std::nullopt;
  }

  InputFolding folding;
  folding.weights_ = weights;
  for (int i = 0; i < rank - 2; ++i) {
    const int64_t kernel = weights[2 + i], stride = geometry.stride[i];
    folding.axes_.push_back({kernel, stride, geometry.pad[i], std::min(stride, kernel), y[2 + i]});
  }
  if (all_ones(geometry.stride)) {
    const int64_t taps = weights.count(2, rank);
    const bool is_large = y.count(2, rank) >= kLargeImage;
    if (!is_large && (taps < 25 || y.count(1, rank) < kManyProducts / taps)) return std::nullopt;
    // Folding a whole row of the filter multiplies the input's size, up to half that of the output.
    Axis& columns = folding.axes_.back();
    const bool folds_rows = 2 * weights[1] * columns.kernel <= weights[0] && builder.may_trade_memory_for_speed();
    if (!is_large && !folds_rows) return std::nullopt;
    if (folds_rows) columns.block = columns.kernel;
  }

  const int64_t vector = 16 / size_of(target.activation_type());
  int64_t channels = weights[1], pixels = x[0];
  for (const Axis& axis : folding.axes_) channels *= axis.block, pixels *= axis.outputs + axis.taps();
  folding.folded_channels_ = (channels + vector - 1) / vector * vector;
  // Patches that do not overlap, as a ViT's, fold into a 1 x 1 filter without any waste.
  const bool has_patches =
      std::ranges::all_of(folding.axes_, [](const Axis& axis) { return axis.kernel == axis.stride; });
  if (folding.folded_channels_ == weights[1] || (folding.folded_channels_ > kMostFoldedChannels && !has_patches) ||
      folding.weights_shape().count(1, rank) > kMostElementsPerImage ||
      folding.folded_channels_ * pixels > Shape::kMaxCount) {
    return std::nullopt;
  }
  return folding;
}

std::optional<InputFolding> InputFolding::for_data_gradient(Builder& builder, const Shape& x, const Shape& weights,
                                                            const Shape& y, const ConvolutionGeometry& geometry) {
  if (std::ranges::max(geometry.stride) == 1) return std::nullopt;
  std::optional<InputFolding> folding = choose(builder, x, weights, y, geometry);
  return folding && folding->input_shape(1).count() <= kMostElementsPerImage ? folding : std::nullopt;
}

Shape InputFolding::input_shape(int64_t batch) const {
  Shape shape{batch, folded_channels_};
  for (const Axis& axis : axes_) shape = shape.append(axis.size());
  return shape;
}

Shape InputFolding::weights_shape() const {
  Shape shape{weights_[0], folded_channels_};
  for (const Axis& axis : axes_) shape = shape.append(axis.taps());
  return shape;
}

ConvolutionGeometry InputFolding::geometry() const {
  const std::vector<int64_t> ones(axes_.size(), 1), zeros(axes_.size(), 0);
  return {ones, zeros, ones, 1};
}

Value InputFolding::fold(Value source, const std::vector<Sampling>& samplings) const {
  const Shape& from = source.shape();
  Shape shape{from[0], folded_channels_};
  for (const Sampling& sampling : samplings) shape = shape.append(sampling.size);

  // A folded channel's digits are its place in the block along each axis, and last the channel.
  Value rest = iota(source, shape, 1);
  const auto take_digit = [&](int64_t base) {
    const Value number = std::exchange(rest, quotient(rest, base));
    return number - rest * real(base);
  };
  const FlatImage image(source);
  const Value channel = image.offset(1, take_digit(from[1]));
  std::vector<Value> parts;
  for (int axis = from.rank() - 1; axis >= 2; --axis) {
    const Sampling& sampling = samplings[axis - 2];
    const Value position =
        iota(source, shape, axis) * real(sampling.step) + (take_digit(axes_[axis - 2].block) - real(sampling.pad));
    const Value is_within = greater_equal(position, 0) * less(position, real(from[axis]));
    parts.push_back(where(is_within, image.offset(axis, position), kOutside));
  }
  parts[0] = parts[0] + where(less(rest, 1), channel, kOutside);
  return image.at(std::move(parts));
}

Value InputFolding::fold_input(Value x) const {
  std::vector<Sampling> samplings;
  samplings.reserve(axes_.size());
  for (const Axis& axis : axes_) samplings.push_back({axis.size(), axis.stride, axis.pad});
  return fold(x.builder().dense(x, storage_order(x), x.builder().target().activation_type()), samplings);
}

Value InputFolding::fold_weights(Value weights) const {
  std::vector<Sampling> samplings;
  samplings.reserve(axes_.size());
  for (const Axis& axis : axes_) samplings.push_back({axis.taps(), axis.block, 0});
  return fold(weights, samplings);
}

Value InputFolding::unfold_input(Value folded, const Shape& shape) const {
  const FlatImage image(folded);
  std::vector<Value> parts;
  int64_t unit = shape[1];  // of the folded channel's next digit
  for (int i = shape.rank() - 1; i >= 2; --i) {
    const Axis& axis = axes_[i - 2];
    const Value position = iota(folded, shape, i) + real(axis.pad), pixel = quotient(position, axis.stride);
    const Value digit = position - pixel * real(axis.stride);
    parts.push_back(where(less(digit, real(axis.block)) * less(pixel, real(axis.size())),
                          image.offset(i, pixel) + image.offset(1, digit * real(unit)), kOutside));
    unit *= axis.block;
  }
  parts[0] = parts[0] + image.offset(1, iota(folded, shape, 1));
  return image.at(std::move(parts));
}

Value InputFolding::unfold_weights(Value folded) const {
  const FlatImage image(folded);
  Value channel = iota(folded, weights_, 1), offset;
  int64_t unit = weights_[1];  // of the folded channel's next digit
  for (int axis = weights_.rank() - 1; axis >= 2; --axis) {
    const int64_t block = axes_[axis - 2].block;
    const Value position = iota(folded, weights_, axis), tap = quotient(position, block);
    channel = channel + (position - tap * real(block)) * real(unit);
    offset = offset ? offset + image.offset(axis, tap) : image.offset(axis, tap);
    unit *= block;
  }
  return gather(image.elements, 1, offset + image.offset(1, channel));
}

}  // namespace cortado
