#pragma once

#include <cstdint>
#include <vector>

#include "ir/program.h"

namespace cortado {

// A MapOp's domain as the fewest loops: axes of size 1 are gone, the rest are in the memory order of the largest
// operands, and neighbours that every operand walks evenly are joined. There is always at least one loop.
struct Loop {
  int64_t size = 1;
  bool reduced = false;
  std::vector<int64_t> strides;  // of each input, then of each output
};
// Outermost first.
std::vector<Loop> loop_nest(const Program& program, const Op& op);

}  // namespace cortado
