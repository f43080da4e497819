#include <algorithm>
#include <type_traits>

#include "backends/cpu/map_code.h"
#include "backends/cpu/simd.h"
#include "cortado/error.h"
#include "kernels/host_math.h"

// The loops of the interpreter. A result may lie exactly on an argument, which `omp simd` allows.
namespace cortado::cpu {
namespace {

namespace math = kernels::host_math;
using kernels::narrow;
using kernels::widen;

// Calls visit(point, offset) for the first `points` points of a walk.
template <typename Visit>
void for_each_point(const Walk& walk, int points, Visit visit) {
  const int32_t* starts = walk.starts.data();
  const int stride = walk.stride, run = walk.run;
  if (run == 1) {
    for (int i = 0; i < points; ++i) visit(i, int64_t{starts[i]});
    return;
  }
  for (int64_t first = 0; first < points; first += run) {
    const int64_t start = *starts++, length = std::min<int64_t>(run, points - first);
    if (stride == 1) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) visit(first + i, start + i);
    } else if (stride == 0) {
      for (int64_t i = 0; i < length; ++i) visit(first + i, start);
    } else {
      for (int64_t i = 0; i < length; ++i) visit(first + i, start + i * stride);
    }
  }
}

// Stands for the elements of an index view.
struct Index {};

template <typename T>
auto reader(const Frame& frame, int slot) {
  if constexpr (std::is_same_v<T, Index>) {
    return [origin = frame.operands[slot].origin + frame.offsets[slot]](int64_t offset) {
      return static_cast<float>(static_cast<int32_t>(origin + offset));
    };
  } else {
    return [data = reinterpret_cast<const T*>(frame.operands[slot].data) + frame.offsets[slot]](int64_t offset) {
      return widen(data[offset]);
    };
  }
}

template <typename T>
void load(const Instruction& instruction, const Frame& frame, int points) {
  const auto read = reader<T>(frame, instruction.node.slot);
  float* result = frame.values[instruction.value];
  for_each_point(frame.operands[instruction.node.slot].walk, points,
                 [=](int64_t i, int64_t offset) { result[i] = read(offset); });
}

template <typename T>
void gather(const Instruction& instruction, const Frame& frame, int points) {
  const Node& node = instruction.node;
  const auto read = reader<T>(frame, node.slot);
  const float* index = frame.values[node.a];
  float* result = frame.values[instruction.value];
  const int64_t stride = node.stride;
  const int extent = node.extent;
  // Apart from the loads, this is vectorised.
  int32_t places[kTilePoints];
#pragma omp simd
  for (int i = 0; i < points; ++i) places[i] = clamp_index(index[i], extent);
  for_each_point(frame.operands[node.slot].walk, points,
                 [&](int64_t i, int64_t offset) { result[i] = read(offset + places[i] * stride); });
}

template <typename T>
void store(const Instruction& instruction, const Frame& frame, int points) {
  const int slot = instruction.node.slot;
  T* data = reinterpret_cast<T*>(frame.operands[slot].data) + frame.offsets[slot];
  const float* value = frame.values[instruction.node.a];
  for_each_point(frame.operands[slot].walk, points,
                 [=](int64_t i, int64_t offset) { data[offset] = narrow<T>(value[i]); });
}

template <bool kUniformKeys>
void random(const Instruction& instruction, const Frame& frame, int points) {
  const Node& node = instruction.node;
  const auto origin = static_cast<uint32_t>(frame.operands[node.slot].origin + frame.offsets[node.slot]);
  uint32_t indices[kTilePoints];
  for_each_point(frame.operands[node.slot].walk, points,
                 [&](int64_t i, int64_t offset) { indices[i] = origin + static_cast<uint32_t>(offset); });
  const float *low = frame.values[node.a], *high = frame.values[node.b];
  const float first_low = low[0], first_high = high[0];
  const uint32_t salt = node.salt;
  float* result = frame.values[instruction.value];
#pragma omp simd
  for (int i = 0; i < points; ++i) {
    result[i] = fn_random(indices[i], kUniformKeys ? first_low : low[i], kUniformKeys ? first_high : high[i], salt);
  }
}

void constant(const Instruction& instruction, const Frame& frame, int points) {
  std::fill_n(frame.values[instruction.value], points, instruction.node.constant);
}

template <float (*kFunction)(float)>
void unary(const Instruction& instruction, const Frame& frame, int points) {
  const float* a = frame.values[instruction.node.a];
  float* result = frame.values[instruction.value];
#pragma omp simd
  for (int i = 0; i < points; ++i) result[i] = kFunction(a[i]);
}

template <float (*kFunction)(float, float)>
void binary(const Instruction& instruction, const Frame& frame, int points) {
  const float *a = frame.values[instruction.node.a], *b = frame.values[instruction.node.b];
  float* result = frame.values[instruction.value];
#pragma omp simd
  for (int i = 0; i < points; ++i) result[i] = kFunction(a[i], b[i]);
}

void select(const Instruction& instruction, const Frame& frame, int points) {
  const Node& node = instruction.node;
  const float *condition = frame.values[node.a], *a = frame.values[node.b], *b = frame.values[node.c];
  float* result = frame.values[instruction.value];
#pragma omp simd
  for (int i = 0; i < points; ++i) result[i] = fn_select(condition[i], a[i], b[i]);
}

double larger(double a, double b) { return a > b || a != a ? a : b; }

// In double, so that long sums and a variance far from 0 need no further care.
template <Accumulator::Kind kKind>
void accumulate(const Instruction& instruction, const Frame& frame, int points) {
  const float* values = frame.values[instruction.node.a];
  double* totals = frame.accumulators + int64_t{instruction.node.slot} * kTilePoints;
#pragma omp simd
  for (int i = 0; i < points; ++i) {
    const double x = values[i];
    if constexpr (kKind == Accumulator::Kind::kMax) {
      totals[i] = larger(totals[i], x);
    } else {
      totals[i] += kKind == Accumulator::Kind::kSquares ? x * x : x;
    }
  }
}

template <typename Visit>
Routine with_element_type(DType type, Visit visit) {
  if (type == DType::kU8) return visit(uint8_t{});
  return type == DType::kI32 ? visit(int32_t{}) : kernels::with_float_type(type, visit);
}

Routine reading_routine(Fn fn, const MapOperand& operand) {
  const auto choose = [fn](auto element) -> Routine {
    using T = decltype(element);
    return fn == Fn::kLoad ? vectorised<&load<T>>() : vectorised<&gather<T>>();
  };
  return operand.data == nullptr ? choose(Index{}) : with_element_type(operand.dtype, choose);
}

}  // namespace

Routine node_routine(const Node& node, const MapOperand* operand, bool uniform_keys) {
  // clang-format off
  switch (node.fn) {
    case Fn::kConstant: return &constant;
    case Fn::kLoad:
    case Fn::kGather: return reading_routine(node.fn, *operand);
    case Fn::kRandom: return uniform_keys ? vectorised<&random<true>>() : &random<false>;
    case Fn::kNegate: return vectorised<&unary<fn_negate>>();
    case Fn::kAbs: return vectorised<&unary<fn_abs>>();
    case Fn::kSign: return vectorised<&unary<fn_sign>>();
    case Fn::kFloor: return vectorised<&unary<fn_floor>>();
    case Fn::kTrunc: return vectorised<&unary<fn_trunc>>();
    case Fn::kSqrt: return vectorised<&unary<fn_sqrt>>();
    case Fn::kRsqrt: return vectorised<&unary<fn_rsqrt>>();
    case Fn::kExp: return vectorised<&unary<math::exp>>();
    case Fn::kLog: return vectorised<&unary<math::log>>();
    case Fn::kLog1p: return vectorised<&unary<math::log1p>>();
    case Fn::kCos: return vectorised<&unary<math::cos>>();
    case Fn::kTanh: return vectorised<&unary<math::tanh>>();
    case Fn::kSigmoid: return vectorised<&unary<math::sigmoid>>();
    case Fn::kNormalCdf: return vectorised<&unary<math::normal_cdf>>();
    case Fn::kIsFinite: return vectorised<&unary<fn_is_finite>>();
    case Fn::kRelu: return vectorised<&unary<fn_relu>>();
    case Fn::kAdd: return vectorised<&binary<fn_add>>();
    case Fn::kSubtract: return vectorised<&binary<fn_subtract>>();
    case Fn::kMultiply: return vectorised<&binary<fn_multiply>>();
    case Fn::kDivide: return vectorised<&binary<fn_divide>>();
    case Fn::kPow: return &binary<fn_pow>;
    case Fn::kMinimum: return vectorised<&binary<fn_minimum>>();
    case Fn::kMaximum: return vectorised<&binary<fn_maximum>>();
    case Fn::kLess: return vectorised<&binary<fn_less>>();
    case Fn::kLessEqual: return vectorised<&binary<fn_less_equal>>();
    case Fn::kEqual: return vectorised<&binary<fn_equal>>();
    case Fn::kNotEqual: return vectorised<&binary<fn_not_equal>>();
    case Fn::kReluGradient: return vectorised<&binary<fn_relu_gradient>>();
    case Fn::kSelect: return vectorised<&select>();
  }
  // clang-format on
  fail_assertion(__FILE__, __LINE__, "every Fn has a routine");
}

Routine store_routine(DType type) {
  return with_element_type(type, [](auto element) -> Routine { return vectorised<&store<decltype(element)>>(); });
}

Routine accumulate_routine(Accumulator::Kind kind) {
  using Kind = Accumulator::Kind;
  if (kind == Kind::kMax) return vectorised<&accumulate<Kind::kMax>>();
  return kind == Kind::kSum ? vectorised<&accumulate<Kind::kSum>>() : vectorised<&accumulate<Kind::kSquares>>();
}

void fold(Accumulator::Kind kind, const Walk& slot_walk, int points, const double* totals, double* slots) {
  if (kind == Accumulator::Kind::kMax) {
    for_each_point(slot_walk, points, [=](int64_t i, int64_t slot) { slots[slot] = larger(slots[slot], totals[i]); });
  } else {
    for_each_point(slot_walk, points, [=](int64_t i, int64_t slot) { slots[slot] += totals[i]; });
  }
}

}  // namespace cortado::cpu
