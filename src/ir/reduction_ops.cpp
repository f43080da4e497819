// The reductions of cortado/ops.h, with the algebra that lets fused kernels take fewer of them.
#include <limits>
#include <set>

#include "cortado/error.h"
#include "ir/narrow_side.h"
#include "ir/primitives.h"
#include "ir/subsampling.h"
#include "ir/tape.h"

namespace cortado {
namespace {

// The axes that are reduced and have more than one element, a bit each.
struct Axes {
  uint64_t mask = 0;
  Shape result;
  int64_t count = 1;

  Axes(const Shape& shape, const std::vector<int>& axes) : result(shape) {
    for (const int axis : axes) {
      if (result[axis] == 1) continue;
      mask |= uint64_t{1} << shape.canonical_axis(axis);
      count *= shape[axis];
      result = result.with(axis, 1);
    }
  }
  bool has(int axis) const { return ((mask >> axis) & 1) != 0; }
};

std::string identity_of(const Axes& axes, Reduction first) {
  return fmt::format("reduce {} {}", axes.mask, static_cast<int>(first));
}

std::vector<Value> reduce(Value x, const Axes& axes, const std::vector<Reduction>& reductions) {
  Builder& builder = x.builder();
  MapOp map{x.shape(), {Node{.fn = Fn::kLoad, .slot = 0}}, {}, axes.mask};
  for (const Reduction reduction : reductions) map.results.push_back({0, reduction});
  const Builder::OutputSpec output{axes.result, DType::kF32, builder.view(x).order(default_order(x.shape().rank()))};
  return builder.emit(std::move(map), identity_of(axes, reductions[0]), {x}, std::vector(reductions.size(), output));
}

Value widened(Value x) { return is_narrow(float_type(x)) ? exact(x) : x; }

// Moves the factors of `x` that are constant along the axes into `factors`, and returns the rest. Scale's sums and
// those of the BatchNorm before it differ only by such factors, so that without them they are the same two sums.
Value without_constant_factors(Value x, const Axes& axes, std::vector<Value>& factors, int depth = 3) {
  Builder& builder = x.builder();
  const Op* op = depth > 0 ? defining_op(x) : nullptr;
  const MapOp* map = op != nullptr ? op->as<MapOp>() : nullptr;
  if (map == nullptr || map->nodes.back().fn != Fn::kMultiply || op->inputs.size() != 2) return x;
  const Value a = builder.wrap(op->inputs[0]);
  const Value b = builder.wrap(op->inputs[1]);

  for (const auto& [rest, factor] : {std::pair(a, b), std::pair(b, a)}) {
    bool is_constant = true;
    for (int axis = 0; axis < x.shape().rank(); ++axis) {
      is_constant = is_constant && (!axes.has(axis) || builder.view(factor).strides[axis] == 0);
    }
    if (is_constant) {
      factors.push_back(compact(factor));
      return without_constant_factors(rest, axes, factors, depth - 1);
    }
  }
  const size_t known = factors.size();
  const Value rest_of_a = without_constant_factors(a, axes, factors, depth - 1);
  const Value rest_of_b = without_constant_factors(b, axes, factors, depth - 1);
  return factors.size() == known ? x : rest_of_a * rest_of_b;
}

// The gradients of max pooling and of subsampling only move numbers within a plane, so a sum over planes can be taken
// before them.
Value before_spreading(Value x, const Axes& axes) {
  if (x.shape().rank() != 4 || !axes.has(2) || !axes.has(3)) return x;
  if (Value picked; Subsampling::behind(x, picked)) return picked;
  const Op* op = defining_op(x);
  const PoolOp* pool = op != nullptr ? op->as<PoolOp>() : nullptr;
  if (pool == nullptr || pool->kind != PoolOp::Kind::kMaxGradient || has_empty_window(pool->window, x.shape()))
    return x;
  return x.builder().wrap(op->inputs[0]);
}

// The pieces of a concatenation along an axis that is not reduced, or nothing.
std::vector<Value> pieces_of(Value x, const std::vector<int>& axes, int& concat_axis) {
  const Op* op = defining_op(x);
  if (op == nullptr || op->as<ConcatOp>() == nullptr) return {};
  concat_axis = op->as<ConcatOp>()->axis;
  if (Axes(x.shape(), axes).has(concat_axis)) return {};
  std::vector<Value> pieces;
  pieces.reserve(op->inputs.size());
  for (const View& view : op->inputs) pieces.push_back(x.builder().wrap(view));
  return pieces;
}

bool has_known_moments(Value x, const std::vector<int>& axes) {
  if (x.builder().was_emitted(identity_of(Axes(x.shape(), axes), Reduction::kMean), {x})) return true;
  int axis = 0;
  const std::vector<Value> pieces = pieces_of(x, axes, axis);
  return !pieces.empty() && has_known_moments(pieces[0], axes);
}

Call reduction_call(Call::Kind kind, Value x, const std::vector<int>& axes) {
  std::set<int64_t> in_order;
  for (const int axis : axes) in_order.insert(x.shape().canonical_axis(axis));
  return {kind, {x}, {in_order.begin(), in_order.end()}};
}

}  // namespace

Value sum(Value x, const std::vector<int>& axes) {
  if (is_taping(x)) return taped(x, reduction_call(Call::kSum, x, axes), [&] { return sum(x, axes); });
  const Axes reduced(x.shape(), axes);
  if (reduced.count == 0) return constant(x, 0, reduced.result);
  if (reduced.count == 1) return widened(x);
  if (!x.builder().target().optimize) return reduce(x, reduced, {Reduction::kSum})[0];

  std::vector<Value> factors;
  const Value rest = without_constant_factors(x, reduced, factors);
  const Value smaller = before_spreading(rest, reduced);
  Value total = smaller.id() != rest.id() ? sum(smaller, axes) : narrow_side::sum(rest, axes);
  if (!total) total = reduce(rest, reduced, {Reduction::kSum})[0];
  for (const Value factor : factors) total = total * factor;
  return total;
}

Value max(Value x, const std::vector<int>& axes) {
  if (is_taping(x)) return taped(x, reduction_call(Call::kMax, x, axes), [&] { return max(x, axes); });
  const Axes reduced(x.shape(), axes);
  if (reduced.count == 0) return constant(x, -std::numeric_limits<float>::infinity(), reduced.result);
  return reduced.count == 1 ? widened(x) : reduce(x, reduced, {Reduction::kMax})[0];
}

Value mean(Value x, const std::vector<int>& axes) {
  if (is_taping(x)) return taped(x, reduction_call(Call::kMean, x, axes), [&] { return mean(x, axes); });
  return sum(x, axes) * (1.0 / static_cast<double>(std::max<int64_t>(Axes(x.shape(), axes).count, 1)));
}

Value sum(Value x) { return reshape(sum(x, row_major(x.shape().rank())), {}); }
Value max(Value x) { return reshape(max(x, row_major(x.shape().rank())), {}); }

Value sum_to(Value x, const Shape& shape) {
  if (is_taping(x)) return taped(x, {Call::kSumTo, {x}}, [&] { return sum_to(x, shape); });
  const int extra = x.shape().rank() - shape.rank();
  CORTADO_ASSERT(extra >= 0);
  std::vector<int> axes;
  for (int axis = 0; axis < x.shape().rank(); ++axis) {
    if (axis < extra || shape[axis - extra] == 1) axes.push_back(axis);
  }
  return reshape(x.shape().count() == shape.count() ? x : sum(x, axes), shape);
}

Moments moments(Value x, const std::vector<int>& axes) {
  if (is_taping(x)) {
    const auto both = taped_results(x, reduction_call(Call::kMoments, x, axes), [&] {
      const Moments results = moments(x, axes);
      return std::vector{results.mean, results.variance};
    });
    return {both[0], both[1]};
  }
  const Axes reduced(x.shape(), axes);
  if (reduced.count <= 1) return {sum(x, axes), constant(x, 0, reduced.result)};
  if (const std::optional<Moments> known = narrow_side::moments(x, axes)) return *known;

  // Where features pile up by concatenation, as in DenseNet, the old ones have been measured already.
  int axis = 0;
  const std::vector<Value> pieces = x.builder().target().optimize ? pieces_of(x, axes, axis) : std::vector<Value>{};
  if (!pieces.empty() && has_known_moments(pieces[0], axes)) {
    std::vector<Value> means;
    std::vector<Value> variances;
    for (const Value piece : pieces) {
      const Moments known = moments(piece, axes);
      means.push_back(known.mean);
      variances.push_back(known.variance);
    }
    return {concat(means, axis), concat(variances, axis)};
  }
  const std::vector<Value> results = reduce(x, reduced, {Reduction::kMean, Reduction::kVariance});
  return {results[0], results[1]};
}

}  // namespace cortado
