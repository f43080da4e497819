#include "ir/zero_padding.h"

#include <algorithm>
#include <utility>

#include "ir/fusion.h"
#include "ir/narrow_groups.h"
#include "ir/primitives.h"

namespace cortado {
namespace {

double real(int64_t number) { return static_cast<double>(number); }

bool is_by_columns(Value matrix) { return matrix.builder().view(matrix).strides[0] == 1; }

// In the order of the source, so that a matrix and its transpose share the copy.
Value padded_matrix(Value matrix, int64_t rows, int64_t columns) {
  if (is_by_columns(matrix)) return transpose(zero_padded(zero_padded(transpose(matrix), 1, rows), 0, columns));
  return zero_padded(zero_padded(matrix, 1, columns), 0, rows);
}

}  // namespace

Value zero_padded(Value x, int axis, int64_t size) {
  if (x.shape()[axis] == size) return x;
  const Value position = iota(x, x.shape().with(axis, size), axis);
  return where(less(position, real(x.shape()[axis])), gather(x, axis, position), 0);
}

Value padded_matmul(Value a, Value b) {
  // cuBLAS has its slowest kernels for such rows, and none of them splits a long sum.
  constexpr double kLeastProducts = 0x1p27, kLeastThinProducts = 0x1p20;
  constexpr int64_t kLongSum = 4096, kLeastSize = 16, kMostSize = int64_t{1} << 24;  // indices are floats
  const Target& target = a.builder().target();
  if (!target.gpu || !target.optimize || target.precision == Precision::kFp32 || a.shape().rank() != 2) return {};
  const int64_t m = a.shape()[0], k = a.shape()[1], n = b.shape()[1];
  const bool is_thin = std::min({m, k, n}) < kLeastSize;
  const bool is_large = is_thin ? real(m) * real(k) * real(n) >= kLeastThinProducts * real(std::min({m, k, n}))
                                : real(m) * real(k) * real(n) >= kLeastProducts || k >= kLongSum;
  if (!is_large || std::max({m, k, n}) >= kMostSize) return {};

  const int64_t vector = 16 / size_of(target.activation_type());
  const auto whole = [&](int64_t size, bool is_a_row) {
    return is_a_row ? (size + vector - 1) / vector * vector : size;
  };
  const int64_t rows = whole(m, is_by_columns(a)), columns = whole(n, true);
  const int64_t depth = whole(k, !is_by_columns(a) || is_by_columns(b));
  const bool fits = std::max({rows * depth, depth * columns, rows * columns}) <= Shape::kMaxCount;
  if ((rows == m && depth == k && columns == n) || !fits || !a.builder().may_trade_memory_for_speed()) return {};
  // A thin product is over as soon as its one large matrix has been moved, so that must not be copied.
  const auto grows_much = [](int64_t size, int64_t padded) { return padded > size && size >= kLeastSize; };
  if (is_thin && (grows_much(m, rows) || grows_much(k, depth) || grows_much(n, columns))) return {};
  const Value left = padded_matrix(a, rows, depth), right = padded_matrix(b, depth, columns);
  return slice(slice(matmul(left, right), 0, 0, m), 1, 0, n);
}

bool BlockDiagonal::pays(const Builder& builder, const Shape& weights, const Shape& y,
                         const ConvolutionGeometry& geometry) {
  const Target& target = builder.target();
  const int64_t groups = geometry.groups, depth = weights[1], channels = depth * groups, filters = weights[0];
  const int64_t taps = weights.count(2, weights.rank());
  if (!target.gpu || !target.optimize || target.precision == Precision::kFp32 || groups == 1 ||
      (depth == 1 && filters == channels) || real(weights.count()) * real(groups) > 0x1p22) {
    return false;
  }
  constexpr double kLeastNarrowProducts = 0x1p25;  // of an image; fewer are over as soon as the kernels have started
  const double products = real(y.count(1, y.rank())) * real(taps * depth);
  if (has_narrow_groups(target, weights, geometry) && products * real(groups) >= kLeastNarrowProducts) return false;
  // On small images the launches of a few groups take longer than the zeros, at the usual batch sizes.
  constexpr double kProductsOfLaunch = 0x1p26;
  const bool can_go_one_by_one = groups <= 8 && depth >= 16;
  if (can_go_one_by_one && products <= kProductsOfLaunch) return true;
  // The halo kernels take these as they are, and at a stride so do cuDNN's engines for two axes.
  if (filters == channels && taps > 1 && 64 % depth == 0 && channels % 8 == 0 &&
      (weights.rank() == 4 || suits_halo_kernels(weights, geometry))) {
    return false;
  }
  // Products for each element that is moved. About 200 take as long as the moving. A few wide groups can also run one
  // by one, at the cost of copies.
  const double intensity = real(taps) * real(channels) * real(filters) / real(channels + filters);
  // The halo kernels pass over most of the zeros between many groups.
  const bool has_alternative =
      groups <= 8 ? can_go_one_by_one : suits_halo_kernels(weights, geometry) && channels % 8 == 0 && filters % 8 == 0;
  return intensity <= (has_alternative ? 600 : 3000);
}

BlockDiagonal::BlockDiagonal(const Shape& weights, const ConvolutionGeometry& geometry)
    : weights_(weights), geometry_(geometry), groups_(std::exchange(geometry_.groups, 1)) {}

Value BlockDiagonal::first_channel(Value peer) const {
  // The half keeps the quotient clear of rounding.
  return floor((iota(peer, weights_, 0) + 0.5) * (real(groups_) / real(weights_[0]))) * real(weights_[1]);
}

Value BlockDiagonal::spread(Value weights) const {
  const Value channel = iota(weights, weights_shape(), 1) - first_channel(weights);
  return where(greater_equal(channel, 0) * less(channel, real(weights_[1])), gather(weights, 1, channel), 0);
}

Value BlockDiagonal::blocks_of(Value spread_weights) const {
  return gather(spread_weights, 1, iota(spread_weights, weights_, 1) + first_channel(spread_weights));
}

}  // namespace cortado
