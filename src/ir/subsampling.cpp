#include "ir/subsampling.h"

#include "ir/primitives.h"

namespace cortado {
namespace {

// The limit leaves the batch size out, so that a net has the same ops at every one.
constexpr int64_t kLeastImageElements = 160 << 10;

PoolingWindow window_for(const Shape& x, int64_t stride_h, int64_t stride_w) {
  const auto narrow = [](int64_t size) { return static_cast<int>(size); };
  return {1,
          1,
          narrow(stride_h),
          narrow(stride_w),
          0,
          0,
          narrow((x[2] - 1) / stride_h + 1),
          narrow((x[3] - 1) / stride_w + 1)};
}

}  // namespace

std::optional<Subsampling> Subsampling::choose(const Builder& builder, const Shape& x, const Shape& weights,
                                               const ConvolutionGeometry& geometry) {
  const Target& target = builder.target();
  if (!target.fuses_convolutions() || x.rank() != 4 || weights.count(2, 4) != 1 || geometry.groups != 1 ||
      x[1] % 8 != 0 || geometry.stride[0] * geometry.stride[1] == 1 || geometry.pad[0] + geometry.pad[1] != 0 ||
      (x.count(1, 4) < kLeastImageElements && !target.always_fuse)) {
    return std::nullopt;
  }
  return Subsampling(x, window_for(x, geometry.stride[0], geometry.stride[1]));
}

std::optional<Subsampling> Subsampling::behind(Value value, Value& picked) {
  const Op* op = value.builder().target().fuses_convolutions() ? defining_op(without_copies(value)) : nullptr;
  const PoolOp* pool = op != nullptr ? op->as<PoolOp>() : nullptr;
  if (pool == nullptr || pool->kind != PoolOp::Kind::kAverageGradient ||
      pool->window != window_for(value.shape(), pool->window.stride_h, pool->window.stride_w)) {
    return std::nullopt;
  }
  picked = value.builder().wrap(op->inputs[0]);
  return Subsampling(value.shape(), pool->window);
}

Value Subsampling::sum_of(Value a, Value b) {
  Value picked_a, picked_b;
  const std::optional<Subsampling> first = behind(a, picked_a), second = behind(b, picked_b);
  const bool are_alike = first && second && first->x_ == second->x_ && first->window_ == second->window_;
  return are_alike ? first->spread(picked_a + picked_b) : Value();
}

Value Subsampling::relu_gradient_of(Value y, Value dy) {
  Value picked;
  const std::optional<Subsampling> subsampling = behind(dy, picked);
  return subsampling && y.shape() == dy.shape() ? subsampling->spread(relu_gradient(subsampling->pick(y), picked))
                                                : Value();
}

}  // namespace cortado
