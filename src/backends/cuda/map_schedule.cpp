#include "backends/cuda/map_schedule.h"

#include <algorithm>
#include <bit>

#include "rewrites/map_composer.h"

namespace cortado::cuda {
namespace {

// With more than this in each of eight lanes, a thread would spill.
constexpr int64_t kMostLastingRegisters = 8;

const View& operand_of(const Op& op, size_t i) {
  return i < op.inputs.size() ? op.inputs[i] : op.outputs[i - op.inputs.size()];
}

int64_t count_of(const std::vector<Loop>& loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.size;
  return count;
}

bool is_vector(const BoundPlan& bound, const Op& op, const std::vector<Loop>& loops, size_t operand, int width) {
  const View& view = operand_of(op, operand);
  if (width == 1 || view.is_index() || loops.back().strides[operand] != 1) return false;
  if (operand < op.inputs.size() && is_gathered(*op.as<MapOp>(), operand)) return false;
  const int64_t element = size_of(bound.dtype(view));
  const int64_t alignment = std::min<int64_t>(16, element * width);
  return reinterpret_cast<uintptr_t>(bound.address(view)) % alignment == 0 &&
         std::all_of(loops.begin(), loops.end() - 1,
                     [&](const Loop& loop) { return loop.strides[operand] * element % alignment == 0; });
}

// The registers that each lane of a thread holds through all its rows: accumulators, and what is computed only once.
int64_t lasting_registers(const MapOp& map, const std::vector<Loop>& loops) {
  std::vector<bool> by_row(map.nodes.size());
  std::vector<bool> by_lane(map.nodes.size());
  std::vector<bool> lasts(map.nodes.size());
  for (size_t i = 0; i < map.nodes.size(); ++i) {
    const Node& node = map.nodes[i];
    const auto moves = [&](const Loop& loop) { return node.slot >= 0 && loop.strides[node.slot] != 0; };
    const auto inherits = [&](const std::vector<bool>& trait) {
      return (node.a >= 0 && trait[node.a]) || (node.b >= 0 && trait[node.b]) || (node.c >= 0 && trait[node.c]);
    };
    by_row[i] = inherits(by_row) || std::any_of(loops.begin(), loops.end() - 1, moves);
    by_lane[i] = inherits(by_lane) || moves(loops.back());
    for (const int operand : {node.a, node.b, node.c}) {
      if (operand >= 0 && by_row[i] && !by_row[operand] && by_lane[operand]) lasts[operand] = true;
    }
  }
  return std::count(lasts.begin(), lasts.end(), true) +
         std::count_if(map.results.begin(), map.results.end(),
                       [](auto& each) { return each.reduction != Reduction::kNone; });
}

// 16 bytes of the narrowest large operand, if the loop divides so.
int choose_width(const BoundPlan& bound, const Op& op, const std::vector<Loop>& loops) {
  const int64_t count = op.as<MapOp>()->domain.count();
  // A small op is over sooner with a thread for each element.
  if (count <= 8192) return 1;
  // Eight floats would go out in two stores, each of which writes half of every sector.
  const bool stores_floats = std::any_of(op.outputs.begin(), op.outputs.end(), [&](const View& view) {
    return view.footprint() == count && size_of(bound.dtype(view)) == 4;
  });
  for (const int width : {8, 4}) {
    if (width == 8 && (stores_floats || lasting_registers(*op.as<MapOp>(), loops) > kMostLastingRegisters)) continue;
    for (size_t i = 0; loops.back().size % width == 0 && i < loops.back().strides.size(); ++i) {
      const View& view = operand_of(op, i);
      if (view.footprint() == count && size_of(bound.dtype(view)) * width <= 16 &&
          is_vector(bound, op, loops, i, width)) {
        return width;
      }
    }
  }
  return 1;
}

// The largest even share of `count` that is at most `most`.
int even_share(int64_t count, int64_t most) {
  const int64_t shares = (count + most - 1) / most;
  return static_cast<int>((count + shares - 1) / shares);
}

void shape_block(MapSchedule& s, bool reduces) {
  const int64_t places = s.places();
  const int64_t rows = s.rows();
  if (!s.width_in_places) {
    // With many places, a warp for each is enough, and a thread should have a few rows to pay for the merge.
    const auto quarter = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows + 3) / 4));
    const int64_t most = rows <= 4 ? 1 : places >= 4096 ? std::min<int64_t>(quarter, 32) : kMapThreads;
    s.block_rows = static_cast<int>(std::min<int64_t>(std::bit_ceil(static_cast<uint64_t>(rows)), most));
    s.block_places = static_cast<int>(std::min<int64_t>(kMapThreads / s.block_rows, places));
    return;
  }
  // A narrow block of many rows leaves few partial results, and 128 bytes of a row are still read whole.
  const int narrow = s.width == 1 ? 32 : 8;
  const int64_t most = reduces && places % narrow == 0 ? narrow : reduces ? 32 : 64;
  s.block_places = even_share(places, std::max(most, kMapThreads / rows));
  s.block_rows = static_cast<int>(std::min<int64_t>(kMapThreads / s.block_places, rows));
}

}  // namespace

int64_t MapSchedule::places() const { return count_of(place_loops); }
int64_t MapSchedule::rows() const { return count_of(row_loops); }

bool MapSchedule::moves(size_t operand) const {
  return std::any_of(row_loops.begin(), row_loops.end(), [&](const Loop& loop) { return loop.strides[operand] != 0; });
}

MapSchedule schedule_map(const BoundPlan& bound, const Op& op) {
  std::vector<Loop> loops = loop_nest(bound.program(), op);
  const bool reduces = op.as<MapOp>()->reduced_axes != 0;
  MapSchedule s;
  s.width = choose_width(bound, op, loops);
  s.lane_strides = loops.back().strides;
  for (size_t i = 0; i < s.lane_strides.size(); ++i) {
    s.lanes.push_back(s.width == 1 || s.lane_strides[i] == 0    ? MapSchedule::Lanes::kSame
                      : is_vector(bound, op, loops, i, s.width) ? MapSchedule::Lanes::kVector
                                                                : MapSchedule::Lanes::kStrided);
  }
  loops.back().size /= s.width;
  for (int64_t& stride : loops.back().strides) stride *= s.width;

  s.width_in_places = reduces ? !loops.back().reduced : loops.size() > 1;
  for (Loop& loop : loops) {
    const bool is_place = reduces ? !loop.reduced : s.width_in_places && &loop == &loops.back();
    (is_place ? s.place_loops : s.row_loops).push_back(std::move(loop));
  }
  shape_block(s, reduces);

  int64_t registers_per_row = 0;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (!s.moves(i) || op.inputs[i].is_index()) continue;
    registers_per_row += s.lanes[i] == MapSchedule::Lanes::kVector ? s.width * size_of(bound.dtype(op.inputs[i])) / 4
                         : s.lanes[i] == MapSchedule::Lanes::kSame ? 1
                                                                   : s.width;
  }
  const bool is_long = op.as<MapOp>()->nodes.size() > 48;
  s.unroll = is_long || registers_per_row > 16 ? 1 : registers_per_row > 8 ? 2 : 4;
  return s;
}

}  // namespace cortado::cuda
