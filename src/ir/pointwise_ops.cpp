// The pointwise ops of cortado/ops.h.
#include "ir/primitives.h"

namespace cortado {
namespace {

bool is_number(const Operand& operand, float number) { return !operand.value && operand.number == number; }

}  // namespace

Value operator+(Operand a, Operand b) {
  if (is_number(a, 0)) return b.value;
  return is_number(b, 0) ? a.value : pointwise(Fn::kAdd, {a, b});
}
Value operator-(Operand a, Operand b) { return is_number(b, 0) ? a.value : pointwise(Fn::kSubtract, {a, b}); }
Value operator*(Operand a, Operand b) {
  if (is_number(a, 1)) return b.value;
  return is_number(b, 1) ? a.value : pointwise(Fn::kMultiply, {a, b});
}
Value operator/(Operand a, Operand b) { return is_number(b, 1) ? a.value : pointwise(Fn::kDivide, {a, b}); }
Value operator-(Value x) { return pointwise(Fn::kNegate, {x}); }

Value pow(Operand base, Operand exponent) {
  if (is_number(exponent, 1)) return base.value;
  return is_number(exponent, 2) ? base * base : pointwise(Fn::kPow, {base, exponent});
}
Value minimum(Operand a, Operand b) { return pointwise(Fn::kMinimum, {a, b}); }
Value maximum(Operand a, Operand b) { return pointwise(Fn::kMaximum, {a, b}); }
Value less(Operand a, Operand b) { return pointwise(Fn::kLess, {a, b}); }
Value less_equal(Operand a, Operand b) { return pointwise(Fn::kLessEqual, {a, b}); }
Value greater(Operand a, Operand b) { return pointwise(Fn::kLess, {b, a}); }
Value greater_equal(Operand a, Operand b) { return pointwise(Fn::kLessEqual, {b, a}); }
Value equal(Operand a, Operand b) { return pointwise(Fn::kEqual, {a, b}); }
Value not_equal(Operand a, Operand b) { return pointwise(Fn::kNotEqual, {a, b}); }
Value where(Value condition, Operand if_not_zero, Operand if_zero) {
  return pointwise(Fn::kSelect, {condition, if_not_zero, if_zero});
}

Value abs(Value x) { return pointwise(Fn::kAbs, {x}); }
Value sign(Value x) { return pointwise(Fn::kSign, {x}); }
Value floor(Value x) { return pointwise(Fn::kFloor, {x}); }
Value trunc(Value x) { return pointwise(Fn::kTrunc, {x}); }
Value sqrt(Value x) { return pointwise(Fn::kSqrt, {x}); }
Value rsqrt(Value x) { return pointwise(Fn::kRsqrt, {x}); }
Value exp(Value x) { return pointwise(Fn::kExp, {x}); }
Value log(Value x) { return pointwise(Fn::kLog, {x}); }
Value log1p(Value x) { return pointwise(Fn::kLog1p, {x}); }
Value tanh(Value x) { return pointwise(Fn::kTanh, {x}); }
Value sigmoid(Value x) { return pointwise(Fn::kSigmoid, {x}); }
Value is_finite(Value x) { return pointwise(Fn::kIsFinite, {x}); }
Value relu(Value x) { return pointwise(Fn::kRelu, {x}); }

Value relu_gradient(Value y, Value dy) {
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
  return pointwise(Fn::kReluGradient, {y, dy});
}

Value exact(Value x) {
  Builder& builder = x.builder();
  if (builder.view(x).is_index()) return x;
  builder.buffer(builder.view(x).buffer).settled = true;
  if (!is_narrow(builder.dtype(x))) return x;
  return builder.copy(x, builder.view(x).order(default_order(x.shape().rank())), DType::kF32);
}

Value stop_gradient(Value x) { return x; }

}  // namespace cortado
