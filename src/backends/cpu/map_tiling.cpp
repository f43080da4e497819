#include <algorithm>

#include "backends/cpu/map_code.h"

namespace cortado::cpu {
namespace {

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Over `loops`, innermost first, with the strides in one column.
Walk make_walk(const std::vector<Loop>& loops, size_t column) {
  constexpr int kShortestRun = 4;  // below this, a table of all points is quicker
  Walk walk{.starts = {0}};
  size_t joined = 0;
  for (; joined < loops.size(); ++joined) {
    const int64_t stride = loops[joined].strides[column];
    if (joined == 0) walk.stride = static_cast<int>(stride);
    if (stride != int64_t{walk.stride} * walk.run) break;
    walk.run *= static_cast<int>(loops[joined].size);
  }
  if (joined < loops.size() && walk.run < kShortestRun) {
    walk.run = 1;
    joined = 0;
  }
  for (; joined < loops.size(); ++joined) {
    const size_t inner = walk.starts.size();
    for (int64_t step = 1; step < loops[joined].size; ++step) {
      for (size_t i = 0; i < inner; ++i) {
        walk.starts.push_back(static_cast<int32_t>(walk.starts[i] + step * loops[joined].strides[column]));
      }
    }
  }
  return walk;
}

// Moves the loops of a tile out of `nest`, and returns them innermost first. A loop that is cut is in both.
std::vector<Loop> take_tile(std::vector<Loop>& nest, MapCode& code) {
  std::vector<Loop> tile;
  while (!nest.empty() && code.points * 2 <= kTilePoints) {
    Loop& loop = nest.back();
    const int64_t size = loop.size, steps = divide_up(size, kTilePoints / code.points);
    // Pieces of about equal size, and of whole cache lines where the innermost loop is cut.
    int64_t piece = divide_up(size, steps);
    if (steps > 1 && code.points == 1) piece = divide_up(piece, 16) * 16;
    const int64_t last_piece = size - (divide_up(size, piece) - 1) * piece;

    code.last_points = static_cast<int>(code.points * last_piece);
    code.points *= static_cast<int>(piece);
    code.last_slots = loop.reduced ? code.slots : static_cast<int>(code.slots * last_piece);
    tile.push_back({piece, loop.reduced, loop.strides});
    tile.back().strides.push_back(loop.reduced ? 0 : code.slots);  // one more column, for the slots
    if (!loop.reduced) code.slots *= static_cast<int>(piece);
    if (steps > 1) {
      loop.size = divide_up(size, piece);
      for (int64_t& stride : loop.strides) stride *= piece;
      code.cut_loop = static_cast<int>(nest.size()) - 1;
      break;
    }
    nest.pop_back();
  }
  return tile;
}

}  // namespace

std::vector<bool> cut_into_tiles(const Operands& operands, MapCode& code) {
  const Op& op = operands.op;
  std::vector<Loop> nest = loop_nest(operands.bound.program(), op);
  for (const Loop& loop : nest) code.reduced_points *= loop.reduced ? loop.size : 1;
  const std::vector<Loop> tile = take_tile(nest, code);

  // Where rows are cut into a few pieces, each piece goes down all rows before the next begins. Values that depend only
  // on the column are then computed once for each piece.
  constexpr int64_t kFewPieces = 8;
  if (code.cut_loop > 0 && tile.size() == 1 && nest.back().size <= kFewPieces) {
    std::swap(nest[code.cut_loop], nest[code.cut_loop - 1]);
    --code.cut_loop;
  }
  const int cut = code.cut_loop;
  for (const bool reduced : {false, true}) {
    for (int i = 0; i < static_cast<int>(nest.size()); ++i) {
      if (nest[i].reduced != reduced) continue;
      if (i == cut) code.cut_loop = static_cast<int>(code.loops.size());
      (reduced ? code.tiles_per_group : code.groups) *= nest[i].size;
      code.loops.push_back(nest[i]);
    }
  }

  std::vector<Loop> kept = tile;
  std::erase_if(kept, [](const Loop& loop) { return loop.reduced; });
  const size_t inputs = op.inputs.size(), count = inputs + op.outputs.size();
  std::vector<bool> moves(count);
  for (size_t i = 0; i < count; ++i) {
    const View& view = i < inputs ? op.inputs[i] : op.outputs[i - inputs];
    const bool reduced = i >= inputs && op.as<MapOp>()->results[i - inputs].reduction != Reduction::kNone;
    code.operands.push_back({operands.bound.address(view), operands.bound.dtype(view),
                             view.is_index() ? view.offset : 0, make_walk(reduced ? kept : tile, i)});
    moves[i] = std::any_of(tile.begin(), tile.end(), [i](const Loop& loop) { return loop.strides[i] != 0; });
  }
  code.slot_walk = make_walk(tile, count);
  return moves;
}

}  // namespace cortado::cpu
