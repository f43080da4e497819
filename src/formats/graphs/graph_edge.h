#pragma once

#include <cstdint>

namespace cortado {

// One row of an i32 [E, 4] list of edges. A GPU reads it with one instruction.
struct GraphEdge {
  static constexpr int kWords = 4;
  int32_t source = 0, target = 0, relation = 0;
  float share = 1;  // 1 / the number of edges with this target and relation
};
static_assert(sizeof(GraphEdge) == GraphEdge::kWords * sizeof(int32_t));

}  // namespace cortado
