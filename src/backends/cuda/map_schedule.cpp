#include "backends/cuda/map_schedule.h"

#include <algorithm>
#include <bit>
#include <span>
#include <tuple>

#include "ir/fusion.h"
#include "memory/workspace.h"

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
  const int64_t element = size_of(bound.dtype(view));
  if (element * width < 4) return false;
  const int64_t alignment = std::min<int64_t>(16, element * width);
  const auto keeps_alignment = [&](const Node& node) {
    return node.fn != Fn::kGather || node.slot != static_cast<int>(operand) || node.stride * element % alignment == 0;
  };
  return reinterpret_cast<uintptr_t>(bound.address(view)) % alignment == 0 &&
         std::ranges::all_of(op.as<MapOp>()->nodes, keeps_alignment) &&
         std::all_of(loops.begin(), loops.end() - 1,
                     [&](const Loop& loop) { return loop.strides[operand] * element % alignment == 0; });
}

// The registers that each lane of a thread holds through all its rows: accumulators, and what is computed only once.
// The rows are all loops but the last.
int64_t lasting_registers(const MapOp& map, std::span<const Loop> loops) {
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

// Whether the op turns a tensor over: an input's neighbours lie in the next rows, and its lanes far apart.
bool transposes(const Op& op, const MapSchedule& s) {
  for (size_t i = 0; i < op.inputs.size() && op.outputs.size() == 1 && s.width > 1 && s.rows() >= 32; ++i) {
    if (!op.inputs[i].is_index() && s.row_loops.back().strides[i] == 1 && s.lane_strides[i] >= 8) return true;
  }
  return false;
}

void shape_block(MapSchedule& s, bool reduces, bool is_transposing) {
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
  // With places to spare, a thread should have a dozen rows or so to pay for its set-up and the merge.
  const int64_t wide = std::min({int64_t{64}, places / kMapThreads, 16 * kMapThreads / rows});
  s.block_places = even_share(
      places, std::max({most, kMapThreads / rows, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(wide)))}));
  // A warp of eight rows reads from few lines of the cache, and still writes whole sectors.
  if (is_transposing && !reduces) s.block_places = even_share(places, 4);
  s.block_rows = static_cast<int>(std::min<int64_t>(kMapThreads / s.block_places, rows));
}

// Makes the innermost loop count whole vectors.
void assign_lanes(const BoundPlan& bound, const Op& op, std::vector<Loop>& loops, MapSchedule& s) {
  s.lane_strides = loops.back().strides;
  for (size_t i = 0; i < s.lane_strides.size(); ++i) {
    s.lanes.push_back(s.width == 1 || s.lane_strides[i] == 0    ? MapSchedule::Lanes::kSame
                      : is_vector(bound, op, loops, i, s.width) ? MapSchedule::Lanes::kVector
                                                                : MapSchedule::Lanes::kStrided);
  }
  loops.back().size /= s.width;
  for (int64_t& stride : loops.back().strides) stride *= s.width;
}

// What the loads of one row take.
int64_t row_registers(const BoundPlan& bound, const Op& op, const MapSchedule& s) {
  int64_t registers = 0;
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    if (!s.moves(i) || op.inputs[i].is_index()) continue;
    registers += s.lanes[i] == MapSchedule::Lanes::kVector ? s.width * size_of(bound.dtype(op.inputs[i])) / 4
                 : s.lanes[i] == MapSchedule::Lanes::kSame ? 1
                                                           : s.width;
  }
  return registers;
}

// Whether the loops are images, pixels and channels, and some input has one number for each image and channel, as the
// gate of a squeeze-and-excitation block does. A thread that stays within an image works that out only once.
bool gains_from_image_places(const MapOp& map, const std::vector<Loop>& loops, size_t inputs) {
  if (loops.size() != 3 || loops[1].size < 32 ||
      (loops[0].reduced && (!loops[1].reduced || loops[0].size > most_reduction_splits(map))))
    return false;
  for (size_t i = 0; i < inputs; ++i) {
    if (loops[0].strides[i] != 0 && loops[1].strides[i] == 0 && loops[2].strides[i] != 0) return true;
  }
  return false;
}

// Images, the pixels of one, and channels.
std::vector<Loop> image_loops(const Op& op) {
  const MapOp& map = *op.as<MapOp>();
  const Shape& shape = map.domain;
  const bool reduces = map.reduced_axes != 0;
  std::vector<Loop> loops{{shape[0], reduces && (shape[0] == 1 || (map.reduced_axes & 1) != 0), {}},
                          {shape.count(2, shape.rank()), reduces, {}},
                          {shape[1], false, {}}};
  for (size_t i = 0; i < op.inputs.size() + op.outputs.size(); ++i) {
    const View& view = operand_of(op, i);
    loops[0].strides.push_back(shape[0] == 1 ? pixel_stride(view) * loops[1].size : view.strides[0]);
    loops[1].strides.push_back(pixel_stride(view));
    loops[2].strides.push_back(view.strides[1]);
  }
  return loops;
}

}  // namespace

int64_t MapSchedule::places() const { return count_of(place_loops); }
int64_t MapSchedule::reduced_places() const {
  return !place_loops.empty() && place_loops[0].reduced ? place_loops[0].size : 1;
}
int64_t MapSchedule::rows() const { return count_of(row_loops); }

bool MapSchedule::moves(size_t operand) const {
  return std::any_of(row_loops.begin(), row_loops.end(), [&](const Loop& loop) { return loop.strides[operand] != 0; });
}

MapSchedule schedule_map(const BoundPlan& bound, const Op& op) {
  std::vector<Loop> loops = loop_nest(bound.program(), op);
  const bool reduces = op.as<MapOp>()->reduced_axes != 0;
  MapSchedule s;
  s.width = choose_width(bound, op, loops);
  assign_lanes(bound, op, loops, s);

  s.width_in_places = reduces ? !loops.back().reduced : loops.size() > 1;
  const bool by_image = s.width_in_places && gains_from_image_places(*op.as<MapOp>(), loops, op.inputs.size());
  for (Loop& loop : loops) {
    const bool is_place =
        (by_image && &loop == &loops[0]) || (reduces ? !loop.reduced : s.width_in_places && &loop == &loops.back());
    (is_place ? s.place_loops : s.row_loops).push_back(std::move(loop));
  }
  shape_block(s, reduces, transposes(op, s));

  const int64_t registers_per_row = row_registers(bound, op, s);
  const bool is_long = op.as<MapOp>()->nodes.size() > 48;
  s.unroll = is_long || registers_per_row > 16                  ? 1
             : registers_per_row > 8                            ? 2
             : reduces && registers_per_row <= 4 && s.width > 1 ? 8
                                                                : 4;
  return s;
}

MapSchedule schedule_epilogue(const BoundPlan& bound, const Op& op, int given, const EpilogueSizer& size) {
  const MapOp& map = *op.as<MapOp>();
  std::vector<Loop> loops = image_loops(op);
  bool joins_images = loops[0].reduced == loops[1].reduced;
  for (size_t i = 0; i < loops[0].strides.size(); ++i) {
    joins_images = joins_images && loops[0].strides[i] == loops[1].strides[i] * loops[1].size;
  }
  if (joins_images) {
    loops[1].size *= loops[0].size;
    loops.erase(loops.begin());
  }

  const auto is_variance = [](const MapOp::Result& result) { return result.reduction == Reduction::kVariance; };
  EpilogueNeeds needs{static_cast<int>(lasting_registers(map, std::span(loops).last(2)) +
                                       std::ranges::count_if(map.results, is_variance))};
  for (size_t i = 0; i < op.inputs.size(); ++i) {
    const bool is_loaded =
        static_cast<int>(i) != given && !op.inputs[i].is_index() && loops[loops.size() - 2].strides[i] != 0;
    if (is_loaded) needs.loaded_bytes += static_cast<int>(size_of(bound.dtype(op.inputs[i])));
  }
  MapSchedule s;
  std::tie(s.width, s.unroll) = size(needs);
  assign_lanes(bound, op, loops, s);
  s.row_loops = {loops[loops.size() - 2]};
  loops.erase(loops.end() - 2);
  s.place_loops = std::move(loops);
  return s;
}

}  // namespace cortado::cuda
