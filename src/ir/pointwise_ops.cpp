// The pointwise ops of cortado/ops.h.
#include "ir/primitives.h"
#include "ir/subsampling.h"
#include "ir/tape.h"

namespace cortado {
namespace {

bool is_number(const Operand& operand, float number) { return !operand.value && operand.number == number; }

// Leaves out what would change nothing. A tape has such a call all the same, since its number may follow the batch
// size.
Value call(Fn fn, const std::vector<Operand>& x) {
  const Value peer = x[0].value ? x[0].value : x.back().value;
  if (is_taping(peer)) return taped(peer, {Call::kPointwise, x, {}, fn}, [&] { return call(fn, x); });
  if ((fn == Fn::kAdd && is_number(x[0], 0)) || (fn == Fn::kMultiply && is_number(x[0], 1))) return x[1].value;
  if ((fn == Fn::kAdd || fn == Fn::kSubtract) && is_number(x[1], 0)) return x[0].value;
  if ((fn == Fn::kMultiply || fn == Fn::kDivide || fn == Fn::kPow) && is_number(x[1], 1)) return x[0].value;
  if (fn == Fn::kPow && is_number(x[1], 2)) return x[0] * x[0];
  if (fn == Fn::kAdd && x[0].value && x[1].value) {
    if (const Value total = Subsampling::sum_of(x[0].value, x[1].value)) return total;
  }
  return pointwise(fn, x);
}

}  // namespace

Value operator+(Operand a, Operand b) { return call(Fn::kAdd, {a, b}); }
Value operator-(Operand a, Operand b) { return call(Fn::kSubtract, {a, b}); }
Value operator*(Operand a, Operand b) { return call(Fn::kMultiply, {a, b}); }
Value operator/(Operand a, Operand b) { return call(Fn::kDivide, {a, b}); }
Value operator-(Value x) { return call(Fn::kNegate, {x}); }
Value pow(Operand base, Operand exponent) { return call(Fn::kPow, {base, exponent}); }
Value minimum(Operand a, Operand b) { return call(Fn::kMinimum, {a, b}); }
Value maximum(Operand a, Operand b) { return call(Fn::kMaximum, {a, b}); }
Value less(Operand a, Operand b) { return call(Fn::kLess, {a, b}); }
Value less_equal(Operand a, Operand b) { return call(Fn::kLessEqual, {a, b}); }
Value greater(Operand a, Operand b) { return call(Fn::kLess, {b, a}); }
Value greater_equal(Operand a, Operand b) { return call(Fn::kLessEqual, {b, a}); }
Value equal(Operand a, Operand b) { return call(Fn::kEqual, {a, b}); }
Value not_equal(Operand a, Operand b) { return call(Fn::kNotEqual, {a, b}); }
Value where(Value condition, Operand if_not_zero, Operand if_zero) {
  return call(Fn::kSelect, {condition, if_not_zero, if_zero});
}

Value abs(Value x) { return call(Fn::kAbs, {x}); }
Value sign(Value x) { return call(Fn::kSign, {x}); }
Value floor(Value x) { return call(Fn::kFloor, {x}); }
Value trunc(Value x) { return call(Fn::kTrunc, {x}); }
Value sqrt(Value x) { return call(Fn::kSqrt, {x}); }
Value rsqrt(Value x) { return call(Fn::kRsqrt, {x}); }
Value exp(Value x) { return call(Fn::kExp, {x}); }
Value log(Value x) { return call(Fn::kLog, {x}); }
Value log1p(Value x) { return call(Fn::kLog1p, {x}); }
Value tanh(Value x) { return call(Fn::kTanh, {x}); }
Value sigmoid(Value x) { return call(Fn::kSigmoid, {x}); }
Value normal_cdf(Value x) { return call(Fn::kNormalCdf, {x}); }
Value is_finite(Value x) { return call(Fn::kIsFinite, {x}); }
Value relu(Value x) { return call(Fn::kRelu, {x}); }

Value relu_gradient(Value y, Value dy) {
  if (is_taping(y))
    return taped(y, {Call::kPointwise, {y, dy}, {}, Fn::kReluGradient}, [&] { return relu_gradient(y, dy); });
  // If dy comes from max pooling y, only the winners have a gradient. The pooled values then tell which to cut, and
  // the full-size y need not be kept.
  Builder& builder = y.builder();
  const Op* spread = builder.target().optimize ? defining_op(dy) : nullptr;
  const PoolOp* pool = spread != nullptr ? spread->as<PoolOp>() : nullptr;
  if (pool != nullptr && pool->kind == PoolOp::Kind::kMaxGradient) {
    const PoolingWindow window = pool->window;
    const Value pooled_dy = builder.wrap(spread->inputs[0]);
    const Value taps = builder.wrap(spread->inputs[1]);
    const Op* forward = builder.producer(taps);
    if (forward != nullptr && forward->as<PoolOp>() != nullptr && forward->inputs[0] == builder.view(y)) {
      const Value pooled = builder.wrap(forward->outputs[0]);
      return max_pool_gradient(relu_gradient(pooled, pooled_dy), taps, y.shape(), window);
    }
  }
  if (const Value dx = Subsampling::relu_gradient_of(y, dy)) return dx;
  return pointwise(Fn::kReluGradient, {y, dy});
}

Value exact(Value x) {
  if (is_taping(x)) return taped(x, {Call::kExact, {x}}, [&] { return exact(x); });
  Builder& builder = x.builder();
  if (builder.view(x).is_index()) return x;
  builder.buffer(builder.view(x).buffer).settled = true;
  if (!is_narrow(builder.dtype(x))) return x;
  return builder.copy(x, builder.view(x).order(default_order(x.shape().rank())), DType::kF32);
}

Value stop_gradient(Value x) {
  if (is_taping(x)) return taped(x, {Call::kStopGradient, {x}}, [&] { return x; });
  return x;
}

}  // namespace cortado
