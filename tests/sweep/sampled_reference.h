#pragma once

#include <array>

#include "sweep/problem.h"

namespace cortado::sweep {

enum class Direction : uint8_t { kForward, kDataGradient, kWeightGradient };
enum class Role : uint8_t { kX, kWeights, kDy };

// The operands are functions of their indices, which the device and the host both work out. So nothing is uploaded, and
// a few elements of a large result can be checked alone. Every storage type holds the numbers exactly.
constexpr std::array<float, 2> kKey = {17, 4711};
Value make_operand(Value key, Role role, const Shape& shape);

struct Expected {
  double number = 0;
  double scale = 0;  // its own size and the root of its terms' squares
};
// `index` has a number for each axis of the result.
Expected expected_at(const Problem& problem, Direction direction, const std::vector<int64_t>& index);

}  // namespace cortado::sweep
