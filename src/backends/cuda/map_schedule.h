#pragma once

#include <vector>

#include "backends/backend.h"
#include "ir/loop_nest.h"

namespace cortado::cuda {

constexpr int kMapThreads = 256;

// How a MapOp's loops are shared among threads. Each thread has one *place* and walks through many *rows*; what does
// not change from row to row, such as a channel's scale, is computed once. A reduction is over the rows.
// Along the innermost loop a thread takes `width` neighbours at once, which move as one vector where they can.
struct MapSchedule {
  // How an operand's elements lie along those neighbours.
  enum class Lanes { kSame, kVector, kStrided };

  std::vector<Loop> place_loops, row_loops;  // outermost first, the innermost counting whole vectors
  int width = 1;
  bool width_in_places = true;        // else in the rows
  std::vector<Lanes> lanes;           // by operand
  std::vector<int64_t> lane_strides;  // by operand
  int unroll = 1;                     // rows whose loads are in flight together
  int block_places = 1, block_rows = 1;

  int64_t places() const;
  int64_t rows() const;
  // Whether the operand differs from row to row.
  bool moves(size_t operand) const;
};

MapSchedule schedule_map(const BoundPlan& bound, const Op& op);

}  // namespace cortado::cuda
