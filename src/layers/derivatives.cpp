#include "layers/derivatives.h"

#include <algorithm>
#include <cmath>

#include "cortado/error.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

constexpr int64_t kExactInFloat = int64_t{1} << 24;
constexpr const char* kAdvice =
    "give the layer a backward of its own, which may be empty, or put stop_gradient around the call's operands";

[[noreturn]] void refuse(const Call& call) {
  throw UserError("it has no backward pass, and a gradient is needed through {}, which has no derivative", call.name())
      .hint(kAdvice);
}

std::vector<int> axes_of(const Call& call) { return {call.integers.begin(), call.integers.end()}; }

// The functions that hand dy on, or do not.
Value routed_gradient(Fn fn, const std::vector<Operand>& x, size_t operand, Value y, Value dy) {
  const auto if_chosen = [&](Value condition, bool when) {
    return when ? where(condition, dy, 0) : where(condition, 0, dy);
  };
  switch (fn) {
    case Fn::kAdd:
      return dy;
    case Fn::kSubtract:
      return operand == 0 ? dy : -dy;
    case Fn::kNegate:
      return -dy;
    case Fn::kRelu:
      return relu_gradient(y, dy);
    case Fn::kReluGradient:
      return relu_gradient(x[0].value, dy);
    case Fn::kSelect:
      return if_chosen(x[0].value, operand == 1);
    case Fn::kMinimum:  // in a tie, the first operand gets the gradient
      return if_chosen(less_equal(x[0], x[1]), operand == 0);
    case Fn::kMaximum:
      return if_chosen(greater_equal(x[0], x[1]), operand == 0);
    default:
      return {};
  }
}

Value power_gradient(const Operand& base, const Operand& exponent, size_t operand, Value y, Value dy) {
  if (operand == 1)
    return base.value ? where(base.value, dy * y * log(base.value), 0)
                      : dy * y * (base.number == 0 ? 0 : std::log(base.number));
  if (exponent.value) return where(exponent.value, dy * exponent * pow(base, exponent - 1), 0);
  return exponent.number == 1 ? dy : dy * exponent * pow(base, exponent.number - 1);
}

// The functions that multiply dy by a slope.
Value sloped_gradient(const Call& call, size_t operand, Value dy) {
  const std::vector<Operand>& x = call.operands;
  const Value y = call.results[0];
  switch (std::get<Fn>(call.options)) {
    case Fn::kMultiply:
      return dy * x[1 - operand];
    case Fn::kDivide:
      return operand == 0 ? dy / x[1] : -(dy * y) / x[1];
    case Fn::kPow:
      return power_gradient(x[0], x[1], operand, y, dy);
    case Fn::kAbs:
      return dy * sign(x[0].value);
    case Fn::kSqrt:
      return dy * 0.5 / y;
    case Fn::kRsqrt:
      return dy * -0.5 * y / x[0];
    case Fn::kExp:
      return dy * y;
    case Fn::kLog:
      return dy / x[0];
    case Fn::kLog1p:
      return dy / (x[0] + 1);
    case Fn::kTanh:
      return dy * (1 - y * y);
    case Fn::kSigmoid:
      return dy * y * (1 - y);
    case Fn::kNormalCdf:
      return dy * normal_density(x[0].value);
    default:
      refuse(call);
  }
}

Value pointwise_gradient(const Call& call, size_t operand, const ResultGradients& gradients) {
  const Value dy = gradients.values[0];
  Value dx = routed_gradient(std::get<Fn>(call.options), call.operands, operand, call.results[0], dy);
  if (!dx)
    dx = gradients.is_masked ? where(dy, sloped_gradient(call, operand, dy), 0) : sloped_gradient(call, operand, dy);
  return sum_to(dx, call.operands[operand].value.shape());
}

std::vector<int> inverse_order(const std::vector<int>& order) {
  std::vector<int> inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int>(i);
  return inverse;
}

Value slice_gradient(const Call& call, Value dy) {
  const int axis = static_cast<int>(call.integers[0]);
  const int64_t begin = call.integers[1], step = call.integers[3], size = call.operands[0].value.shape()[axis];
  const Shape shape = dy.shape();
  if (shape.count() == 0) return {};
  if (step > 1 && shape[axis] > 1) {
    const Value apart = reshape(dy, {shape.count(0, axis + 1), 1, shape.count(axis + 1, shape.rank())});
    const Value spread = reshape(pad_with_zeros(apart, 1, 0, step - 1), shape.with(axis, shape[axis] * step));
    dy = slice(spread, axis, 0, (shape[axis] - 1) * step + 1);
  }
  return pad_with_zeros(dy, axis, begin, size - begin - dy.shape()[axis]);
}

Value concat_gradient(const Call& call, size_t operand, Value dy) {
  const int axis = static_cast<int>(call.integers[0]);
  int64_t begin = 0;
  for (size_t i = 0; i < operand; ++i) begin += call.operands[i].value.shape()[axis];
  return slice(dy, axis, begin, begin + call.operands[operand].value.shape()[axis]);
}

// Equal maxima share the gradient.
Value max_gradient(const Call& call, Value dy) {
  const Value wins = equal(exact(call.operands[0].value), call.results[0]);
  return wins * (dy / sum(wins, axes_of(call)));
}

double reduced_count(const Call& call) {
  return static_cast<double>(call.operands[0].value.shape().count()) /
         static_cast<double>(call.results[0].shape().count());
}

Value moments_gradient(const Call& call, Value of_mean, Value of_variance) {
  const Value x = call.operands[0].value;
  Value dx = of_mean ? broadcast(scaled(of_mean, 1 / reduced_count(call)), x.shape()) : Value();
  if (of_variance) dx = accumulate(dx, (x - call.results[0]) * (of_variance * (2 / reduced_count(call))));
  return dx;
}

Value gather_gradient(const Call& call, Value dy) {
  const Shape& source = call.operands[0].value.shape();
  const int axis = static_cast<int>(call.integers[0]), rank = source.rank();
  const Value index = minimum(relu(trunc(exact(call.operands[1].value))), static_cast<double>(source[axis] - 1));
  const int64_t picks = index.shape()[axis];

  if (index.shape().count() == picks) {  // whole slices, as in an embedding
    std::vector<int> order = axis_range(0, rank);
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    const Value slices = permute(dy, order);
    const Value matrix = reshape(slices, {picks, slices.shape().count(1, rank)});
    const Value sums = scatter_add_rows(matrix, reshape(index, {picks}), source[axis]);
    return permute(reshape(sums, slices.shape().with(0, source[axis])), inverse_order(order));
  }
  if (picks == 1) return sum_to(where(equal(iota(dy, source, axis), index), dy, 0), source);  // as by a label

  if (source.count() > kExactInFloat) {
    throw UserError("it has no backward pass, and the derivative of this gather is limited to a source of {} elements",
                    kExactInFloat)
        .hint(kAdvice);
  }
  Value position;
  for (int each = 0; each < rank; ++each) {
    const auto stride = static_cast<double>(source.count(each + 1, rank));
    position = accumulate(position, (each == axis ? index : iota(dy, source, each)) * stride);
  }
  const int64_t count = dy.shape().count();
  position = reshape(broadcast(position, dy.shape()), {count});
  return reshape(scatter_add_rows(reshape(dy, {count, 1}), position, source.count()), source);
}

Value is_below(Value index, int64_t count) { return greater(index, -1) * less(index, static_cast<double>(count)); }

Value scatter_add_rows_gradient(const Call& call, Value dy) {
  const Value index = along(exact(call.operands[1].value), 0, 2);
  return where(is_below(index, dy.shape()[0]), gather(dy, 0, index), 0);
}

// Of two values for one place, only the one that stayed has a gradient.
Value scatter_planes_gradient(const Call& call, Value dy) {
  const Value index = exact(call.operands[1].value);
  const Shape& shape = index.shape();
  const Value place = iota(dy, shape, 2) * static_cast<double>(shape[3]) + iota(dy, shape, 3);
  const Value stayed = scatter_planes(broadcast(place, shape), index, dy.shape()[2], dy.shape()[3]);
  const Value counts = is_below(index, dy.shape().count(2, 4)) * equal(gather_planes(stayed, index), place);
  return where(counts, gather_planes(dy, index), 0);
}

// The three directions of a convolution are the derivatives of one another.
Value convolution_gradient(const Call& call, size_t operand, Value dy) {
  const auto& geometry = std::get<ConvolutionGeometry>(call.options);
  const Value a = call.operands[0].value, b = call.operands[1].value;
  if (call.kind == Call::kConvolution) {
    return operand == 0 ? convolution_data_gradient(dy, b, a.shape(), geometry)
                        : convolution_weight_gradient(a, dy, b.shape(), geometry);
  }
  if (call.kind == Call::kConvolutionDataGradient) {
    return operand == 0 ? convolution(dy, b, geometry) : convolution_weight_gradient(dy, a, b.shape(), geometry);
  }
  return operand == 0 ? convolution_data_gradient(b, dy, a.shape(), geometry) : convolution(a, dy, geometry);
}

}  // namespace

bool passes_gradient(const Call& call, size_t operand) {
  if (!call.operands[operand].value) return false;
  switch (call.kind) {
    case Call::kStopGradient:
    case Call::kMaxPoolMask:
      return false;
    case Call::kGather:
    case Call::kScatterAddRows:
    case Call::kScatterPlanes:
    case Call::kMaxPoolGradient:
      return operand == 0;
    case Call::kPointwise:
      break;
    default:
      return true;
  }
  const Fn fn = std::get<Fn>(call.options);
  if (fn == Fn::kSelect || fn == Fn::kReluGradient) return operand > 0;
  if (fn == Fn::kPow && !call.operands[1].value && call.operands[1].number == 0) return false;
  constexpr Fn kFlat[] = {Fn::kSign, Fn::kFloor,     Fn::kTrunc, Fn::kIsFinite,
                          Fn::kLess, Fn::kLessEqual, Fn::kEqual, Fn::kNotEqual};
  return std::find(std::begin(kFlat), std::end(kFlat), fn) == std::end(kFlat);
}

bool masks(const Call& call) {
  if (call.kind != Call::kPointwise)
    return call.kind == Call::kMax || call.kind == Call::kGather || call.kind == Call::kSlice;
  const Fn fn = std::get<Fn>(call.options);
  return fn == Fn::kSelect || fn == Fn::kMinimum || fn == Fn::kMaximum || fn == Fn::kRelu;
}

Value gradient_of_operand(const Call& call, size_t operand, const ResultGradients& gradients) {
  const Value x = call.operands[operand].value, dy = gradients.values[0];
  const Shape& shape = x.shape();
  switch (call.kind) {
    case Call::kExact:
      return dy;
    case Call::kReshape:
      return reshape(dy, shape);
    case Call::kPermute:
      return permute(dy, inverse_order(axes_of(call)));
    case Call::kSlice:
      return slice_gradient(call, dy);
    case Call::kBroadcast:
      return sum_to(dy, shape);
    case Call::kConcat:
      return concat_gradient(call, operand, dy);
    case Call::kPointwise:
      return pointwise_gradient(call, operand, gradients);
    case Call::kSum:
    case Call::kSumTo:
      return broadcast(dy, shape);
    case Call::kMean:
      return broadcast(scaled(dy, 1 / reduced_count(call)), shape);
    case Call::kMax:
      return max_gradient(call, dy);
    case Call::kMoments:
      return moments_gradient(call, dy, gradients.values[1]);
    case Call::kGather:
      return gather_gradient(call, dy);
    case Call::kScatterAddRows:
      return scatter_add_rows_gradient(call, dy);
    case Call::kScatterPlanes:
      return scatter_planes_gradient(call, dy);
    case Call::kMatmul:
      return operand == 0 ? matmul(dy, transpose(call.operands[1].value))
                          : matmul(transpose(call.operands[0].value), dy);
    case Call::kConvolution:
    case Call::kConvolutionDataGradient:
    case Call::kConvolutionWeightGradient:
      return convolution_gradient(call, operand, dy);
    case Call::kMaxPool:
      return dy ? max_pool_gradient(dy, call.results[1], shape, std::get<PoolingWindow>(call.options)) : Value();
    case Call::kAveragePool:
      return average_pool_gradient(dy, shape, std::get<PoolingWindow>(call.options));
    case Call::kAveragePoolGradient:
      return average_pool(dy, std::get<PoolingWindow>(call.options));
    case Call::kLrn:
      return lrn_gradient(x, dy, std::get<LrnWindow>(call.options));
    default:
      refuse(call);
  }
}

}  // namespace cortado
