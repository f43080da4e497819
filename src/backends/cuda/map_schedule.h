#pragma once

#include <functional>
#include <utility>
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
  // How many places go into one result: the images, where they are both places and reduced.
  int64_t reduced_places() const;
  int64_t rows() const;
  // Whether the operand differs from row to row.
  bool moves(size_t operand) const;
};

MapSchedule schedule_map(const BoundPlan& bound, const Op& op);

// What an epilogue takes for each lane: registers through all rows, and bytes of loads for each row.
struct EpilogueNeeds {
  int lasting_registers = 0, loaded_bytes = 0;
};
// Gives the width and the unroll.
using EpilogueSizer = std::function<std::pair<int, int>(const EpilogueNeeds&)>;

// For an op that is_epilogue_for() its input `given`. The rows are one loop of pixels. The places are channels, and
// also images where the op tells those apart. The block's shape is left to the convolution.
MapSchedule schedule_epilogue(const BoundPlan& bound, const Op& op, int given, const EpilogueSizer& size);

}  // namespace cortado::cuda
