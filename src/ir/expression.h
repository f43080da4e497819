#pragma once

#include <cstdint>
#include <vector>

namespace cortado {

// What one node of an Expression computes. kernels/pointwise.h has the mathematics.
enum class Fn : uint8_t {
  kConstant,  // `constant`
  kLoad,      // input `slot`; of an index view, the offset itself
  kGather,    // input `slot`, moved on by clamp(a, 0, extent - 1) * stride elements
  kRandom,    // uniform in [0, 1), from the offset of index view `slot`, the key halves a and b, and `salt`
  // One operand.
  kNegate,
  kAbs,
  kSign,
  kFloor,
  kTrunc,
  kSqrt,
  kRsqrt,
  kExp,
  kLog,
  kLog1p,
  kCos,
  kTanh,
  kSigmoid,
  kNormalCdf,
  kIsFinite,
  kRelu,
  // Two.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kPow,
  kMinimum,
  kMaximum,
  kLess,
  kLessEqual,
  kEqual,
  kNotEqual,
  kReluGradient,
  // Three.
  kSelect,
};

// "relu_gradient": also the name of the function in kernels/pointwise.h, less its prefix `fn_`.
const char* name_of(Fn fn);

struct Node {
  Fn fn = Fn::kConstant;
  int a = -1, b = -1, c = -1;  // earlier nodes
  int slot = -1;
  float constant = 0;
  int32_t stride = 0, extent = 0;
  uint32_t salt = 0;

  bool operator==(const Node& other) const = default;
};

// Straight-line code over floats, in which a node reads only earlier ones.
using Expression = std::vector<Node>;

}  // namespace cortado
