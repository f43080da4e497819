#include "ir/region_ops.h"

#include <array>
#include <string>
#include <vector>

#include "cortado/error.h"
#include "ir/builder.h"
#include "ir/primitives.h"
#include "ir/tape.h"

namespace cortado {
namespace {

using Kind = RegionPoolOp::Kind;

std::vector<Value> operands(Value images, const Regions& regions) {
  Builder& builder = images.builder();
  CORTADO_ASSERT(images.shape().rank() == 4);
  std::vector<Value> inputs{builder.dense(images, channels_last(4), float_type(images))};
  for (const Value table : {regions.images, regions.rows, regions.columns}) {
    inputs.push_back(builder.dense(table, row_major(table.shape().rank()), DType::kF32));
  }
  return inputs;
}

std::vector<Value> emit(const RegionPoolOp& op, const std::vector<Value>& inputs, const Shape& shape) {
  std::vector<Builder::OutputSpec> outputs{{shape, float_type(inputs[0]), channels_last(4)}};
  if (op.kind == Kind::kMax && !op.gradient) outputs.push_back({shape, DType::kI32, channels_last(4)});
  const std::string identity =
      fmt::format("regions {} {} {}", static_cast<int>(op.kind), op.gradient, shape.to_string());
  return inputs[0].builder().emit(op, identity, inputs, outputs);
}

// The two functions below are slower than the op, but consist of calls that a tape knows.

// Sums along the rows by a product with the columns' masks, and then over the rows of each region's image.
Value plain_means(Value x, const Regions& regions) {
  const int64_t images = x.shape()[0], height = x.shape()[2], width = x.shape()[3], count = regions.images.shape()[0];
  const int64_t down = regions.rows.shape()[1], across = regions.columns.shape()[1];
  const int64_t channels = x.shape()[1] / (down * across);
  // [bins, size, R]: the share of each pixel.
  const auto shares = [](Value ranges, int64_t size) {
    const Value edges = permute(ranges, {1, 2, 0}), pixel = iota(ranges, {1, size, 1}, 1);
    const Value mask = greater_equal(pixel, slice(edges, 1, 0, 1)) * less(pixel, slice(edges, 1, 1, 2));
    return mask / maximum(sum(mask, {1}), 1);
  };
  const Value by_column = permute(reshape(x, {images, channels, down, across, height, width}), {3, 1, 2, 0, 4, 5});
  const Value row_means =
      matmul(reshape(by_column, {across, channels * down * images * height, width}), shares(regions.columns, width));
  const Value is_image = equal(iota(x, {images, 1, 1}, 0), trunc(regions.images));
  const Value weights = reshape(shares(regions.rows, height), {down, 1, height, count}) * is_image;
  const Value means = sum(reshape(row_means, {across, channels, down, images, height, count}) * weights, {3, 4});
  return permute(reshape(means, {across, channels, down, count}), {3, 1, 2, 0});
}

Value plain_samples(Value x, const Regions& regions) {
  const int64_t images = x.shape()[0], channels = x.shape()[1], height = x.shape()[2], width = x.shape()[3];
  const int64_t count = regions.images.shape()[0], down = regions.rows.shape()[1], across = regions.columns.shape()[1];
  struct Neighbour {
    Value pixel, share;
  };
  const auto neighbours = [](Value point, int64_t size) {
    const auto last = static_cast<double>(size - 1);
    const Value is_inside = greater_equal(point, -0.5) * less_equal(point, last + 0.5);
    const Value clamped = minimum(maximum(point, 0), last), low = floor(clamped);
    return std::array{Neighbour{low, is_inside * (1 - (clamped - low))},
                      Neighbour{minimum(low + 1, last), is_inside * (clamped - low)}};
  };
  const Value pixels = reshape(permute(x, {0, 2, 3, 1}), {images * height * width, channels});
  const Value image = trunc(reshape(regions.images, {count, 1, 1}));
  const Shape column{count * down * across, 1};
  Value total;
  for (const Neighbour& y : neighbours(reshape(regions.rows, {count, down, 1}), height)) {
    for (const Neighbour& z : neighbours(reshape(regions.columns, {count, 1, across}), width)) {
      const Value place = (image * static_cast<double>(height) + y.pixel) * static_cast<double>(width) + z.pixel;
      const Value share = greater_equal(image, 0) * y.share * z.share;
      const Value term = gather(pixels, 0, reshape(place, column)) * reshape(share, column);
      total = total ? total + term : term;
    }
  }
  return permute(reshape(total, {count, down, across, channels}), {0, 3, 1, 2});
}

}  // namespace

PooledRegions pool_regions(Value x, const Regions& regions) {
  if (is_taping(x)) {
    CORTADO_ASSERT(regions.kind != Kind::kMax);
    return {regions.kind == Kind::kBilinear ? plain_samples(x, regions) : plain_means(x, regions), {}};
  }
  const int64_t height = regions.rows.shape()[1], width = regions.columns.shape()[1];
  const int64_t channels = x.shape()[1] / (regions.kind == Kind::kPositionSensitiveMean ? height * width : 1);
  const std::vector<Value> results =
      emit({regions.kind, false}, operands(x, regions), {regions.images.shape()[0], channels, height, width});
  return {results[0], results.size() > 1 ? results[1] : Value()};
}

Value pool_regions_gradient(Value dy, Value places, const Shape& x_shape, const Regions& regions) {
  std::vector<Value> inputs = operands(dy, regions);
  if (regions.kind == Kind::kMax) inputs.push_back(dy.builder().dense(places, channels_last(4), DType::kI32));
  return emit({regions.kind, true}, inputs, x_shape)[0];
}

}  // namespace cortado
