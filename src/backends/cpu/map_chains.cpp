#include "backends/cpu/map_code.h"
#include "backends/cpu/simd.h"
#include "kernels/pointwise.h"

// Two cheap functions in one loop, which saves a store and a load. This file is compiled without fused multiply-adds,
// so that a value has the same bits whether or not it is part of a chain.
namespace cortado::cpu {
namespace {

using Binary = float (*)(float, float);

template <Binary kFunction>
float swapped(float a, float b) {
  return kFunction(b, a);
}
float relu_of_first(float a, float /*b*/) { return fn_relu(a); }

template <Binary kInner, Binary kOuter>
void chain(const Instruction& instruction, const Frame& frame, int points) {
  const Node& node = instruction.node;
  const float *a = frame.values[node.a], *b = frame.values[node.b], *c = frame.values[node.c];
  float* result = frame.values[instruction.value];
  CORTADO_INDEPENDENT_ITERATIONS
#pragma GCC unroll 2
  for (int i = 0; i < points; ++i) result[i] = kOuter(kInner(a[i], b[i]), c[i]);
}

template <Binary kInner>
Routine chain_from(Fn outer, bool inner_is_first) {
  switch (outer) {
    case Fn::kAdd:
      return vectorised<&chain<kInner, fn_add>>();
    case Fn::kMultiply:
      return vectorised<&chain<kInner, fn_multiply>>();
    case Fn::kSubtract:
      return inner_is_first ? vectorised<&chain<kInner, fn_subtract>>()
                            : vectorised<&chain<kInner, swapped<fn_subtract>>>();
    case Fn::kRelu:
      return vectorised<&chain<kInner, relu_of_first>>();
    case Fn::kReluGradient:
      return inner_is_first ? vectorised<&chain<kInner, fn_relu_gradient>>() : nullptr;
    default:
      return nullptr;
  }
}

}  // namespace

Routine chain_routine(Fn inner, Fn outer, bool inner_is_first) {
  if (inner == Fn::kAdd) return chain_from<fn_add>(outer, inner_is_first);
  if (inner == Fn::kSubtract) return chain_from<fn_subtract>(outer, inner_is_first);
  return inner == Fn::kMultiply ? chain_from<fn_multiply>(outer, inner_is_first) : nullptr;
}

}  // namespace cortado::cpu
