#include "backends/cuda/map_writer.h"

#include <algorithm>
#include <bit>

namespace cortado::cuda {

using Lanes = MapSchedule::Lanes;

MapWriter::MapWriter(const BoundPlan& bound, const Op& op, const MapSchedule& schedule, int given)
    : s_(schedule), bound_(bound), op_(op), map_(*op.as<MapOp>()), given_(given) {
  source_.numbers.resize(MapSource::kLauncherNumbers);
  for (size_t i = 0; i < s_.lanes.size(); ++i) source_.pointers.push_back(bound.address(view(i)));
  source_.pointers.push_back(nullptr);
  for (const Node& node : map_.nodes) {
    Variation variation{node.slot >= 0 && s_.moves(node.slot), node.slot >= 0 && s_.lanes[node.slot] != Lanes::kSame};
    for (const int operand : {node.a, node.b, node.c}) {
      if (operand < 0) continue;
      variation.by_row = variation.by_row || variations_[operand].by_row;
      variation.by_lane = variation.by_lane || variations_[operand].by_lane;
    }
    variations_.push_back(variation);
  }
  // The mean and the variance of a node share an accumulator.
  for (size_t i = 0; i < map_.results.size(); ++i) {
    const auto [node, reduction] = map_.results[i];
    if (reduction == Reduction::kNone) continue;
    const char* kind = reduction == Reduction::kSum ? "Sum" : reduction == Reduction::kMax ? "Maximum" : "Moments";
    accumulators_[{kind, node}].push_back(i);
  }
}

std::string MapWriter::launcher(MapSource::Number number) { return fmt::format("a.n[{}]", static_cast<int>(number)); }

std::string MapWriter::number(int64_t value) {
  source_.numbers.push_back(static_cast<int32_t>(value));
  return fmt::format("a.n[{}]", source_.numbers.size() - 1);
}

const View& MapWriter::view(size_t i) const {
  return i < op_.inputs.size() ? op_.inputs[i] : op_.outputs[i - op_.inputs.size()];
}

const char* MapWriter::type(size_t operand) const { return name_of(bound_.dtype(view(operand))); }

// Declares c0, c1, ...: the coordinates in `loops` of the variable `index`, which it uses up.
void MapWriter::write_coordinates(const std::vector<Loop>& loops, const char* index) {
  for (size_t i = loops.size(); i-- > 1;) {
    const auto size = static_cast<uint64_t>(loops[i].size);
    const auto shift = static_cast<int>(std::bit_width(size - 1));
    const auto magic = static_cast<int64_t>((((uint64_t{1} << shift) - size) << 32) / size + 1);
    const std::string arguments = number(loops[i].size) + ", ";
    const std::string magic_argument = number(magic);
    line("const int c{} = split_off({}, {}{}, {});", i, index, arguments, magic_argument, number(shift));
  }
  if (!loops.empty()) line("const int c0 = {};", index);
}

std::string MapWriter::offset_in(const std::vector<Loop>& loops, size_t operand) {
  std::string sum = "0";
  for (size_t i = 0; i < loops.size(); ++i) {
    if (loops[i].strides[operand] != 0) sum += fmt::format(" + c{} * {}", i, number(loops[i].strides[operand]));
  }
  return sum;
}

// The first operand with the same strides.
size_t MapWriter::twin_of(size_t operand) const {
  const auto same_in = [&](const std::vector<Loop>& loops, size_t other) {
    return std::all_of(loops.begin(), loops.end(),
                       [&](auto& loop) { return loop.strides[other] == loop.strides[operand]; });
  };
  for (size_t other = 0; other < operand; ++other) {
    if (same_in(s_.place_loops, other) && same_in(s_.row_loops, other)) return other;
  }
  return operand;
}

// The operand's offset for the thread's place, its row number u if it moves, and with `by_lane` its lane v.
std::string MapWriter::offset(size_t operand, bool by_lane) {
  std::string sum = fmt::format(fmt::runtime(s_.moves(operand) ? "r{}[u]" : "p{}"), twin_of(operand));
  if (view(operand).is_index()) sum += " + " + number(view(operand).offset);
  if (by_lane && s_.lanes[operand] != Lanes::kSame) sum += " + v * " + number(s_.lane_strides[operand]);
  return sum;
}

std::string MapWriter::value(int node) const {
  return fmt::format(fmt::runtime(variations_[node].by_lane ? "n{}[v]" : "n{}"), node);
}

bool MapWriter::is_stored_load(const Node& node) const {
  return node.fn == Fn::kLoad && node.slot != given_ && !view(node.slot).is_index();
}

void MapWriter::declare_loads(bool by_row) {
  const std::string rows = fmt::format("[{}]", by_row ? s_.unroll : 1);
  for (const Node& node : map_.nodes) {
    if (!is_stored_load(node) || s_.moves(node.slot) != by_row) continue;
    if (s_.lanes[node.slot] == Lanes::kVector) {
      line("Pack<{}, {}> x{}{};", type(node.slot), s_.width, node.slot, rows);
    } else {
      line("{} x{}{}[{}];", type(node.slot), node.slot, rows, s_.lanes[node.slot] == Lanes::kSame ? 1 : s_.width);
    }
  }
}

void MapWriter::write_loads(bool by_row) {
  for (const Node& node : map_.nodes) {
    if (!is_stored_load(node) || s_.moves(node.slot) != by_row) continue;
    if (s_.lanes[node.slot] == Lanes::kVector) {
      line("load(x{0}[u], at{0} + ({1}));", node.slot, offset(node.slot, false));
    } else {
      line("EACH(v, {1}) x{0}[u][v] = at{0}[{2}];", node.slot, s_.lanes[node.slot] == Lanes::kSame ? 1 : s_.width,
           offset(node.slot, true));
    }
  }
}

std::string MapWriter::gathered_address(const Node& node, bool by_lane) {
  const std::string start = offset(node.slot, by_lane);
  const std::string extent = number(node.extent);
  return fmt::format("at{} + ({} + clamp_index({}, {}) * {})", node.slot, start, value(node.a), extent,
                     number(node.stride));
}

std::string MapWriter::formula(const Node& node) {
  switch (node.fn) {
    case Fn::kConstant:
      return fmt::format("float_of({})", number(std::bit_cast<int32_t>(node.constant)));
    case Fn::kLoad:
      if (node.slot == given_) return "lane(given, v)";
      if (view(node.slot).is_index()) return fmt::format("widen({})", offset(node.slot, true));
      if (s_.lanes[node.slot] == Lanes::kVector) return fmt::format("lane(x{}[u], v)", node.slot);
      return fmt::format("widen(x{}[u][{}])", node.slot, s_.lanes[node.slot] == Lanes::kSame ? "0" : "v");
    case Fn::kGather:
      return fmt::format("look_up({})", gathered_address(node, true));
    case Fn::kRandom: {
      const std::string index = offset(node.slot, true);
      return fmt::format("fn_random({}, {}, {}, {})", index, value(node.a), value(node.b), number(node.salt));
    }
    default:
      return fmt::format("fn_{}({}{}{})", name_of(node.fn), value(node.a), node.b >= 0 ? ", " + value(node.b) : "",
                         node.c >= 0 ? ", " + value(node.c) : "");
  }
}

void MapWriter::write_nodes(bool by_row) {
  for (size_t i = 0; i < map_.nodes.size(); ++i) {
    if (variations_[i].by_row != by_row) continue;
    const Node& node = map_.nodes[i];
    if (node.fn == Fn::kGather && s_.lanes[node.slot] == Lanes::kVector && !variations_[node.a].by_lane) {
      line("Pack<{1}, {2}> g{0}; load(g{0}, {3});", i, type(node.slot), s_.width, gathered_address(node, false));
      line("float n{0}[{1}]; EACH(v, {1}) n{0}[v] = lane(g{0}, v);", i, s_.width);
    } else if (variations_[i].by_lane) {
      line("float n{0}[{1}]; EACH(v, {1}) n{0}[v] = {2};", i, s_.width, formula(node));
    } else {
      line("const float n{} = {};", i, formula(node));
    }
  }
}

void MapWriter::write_stores() {
  for (size_t i = 0; i < map_.results.size(); ++i) {
    const size_t operand = op_.inputs.size() + i;
    if (map_.results[i].reduction != Reduction::kNone) continue;
    const std::string result = value(map_.results[i].node);
    if (s_.lanes[operand] == Lanes::kVector) {
      line("{{ float y[{0}]; EACH(v, {0}) y[v] = {1}; {4}at{2} + ({3}), y); }}", s_.width, result, operand,
           offset(operand, false), given_ < 0 ? "store(" : "store_if(is_real, ");
    } else {
      line("if (is_real) EACH(v, {}) put(at{}[{}], {});", s_.width, operand, offset(operand, true), result);
    }
  }
  int k = 0;
  for (const auto& [key, results] : accumulators_) {
    line("EACH(v, {}) total{}[{}].add({}, is_real, u == 0 && taken == 0{});", s_.width, k++,
         s_.width_in_places ? "v" : "0", value(key.second), s_.width_in_places ? "" : " && v == 0");
  }
  if (!accumulators_.empty()) line("taken += is_real ? {} : 0;", s_.width / result_lanes());
}

void MapWriter::write_declarations() {
  for (size_t i = 0; i < s_.lanes.size(); ++i) {
    if (!view(i).is_index()) line("{0}* const at{1} = static_cast<{0}*>(a.at[{1}]);", type(i), i);
  }
  int k = 0;
  for (const auto& [key, results] : accumulators_) line("{} total{}[{}];", key.first, k++, result_lanes());
  line("int taken = 0;");
}

void MapWriter::write_place() {
  write_coordinates(s_.place_loops, "place");
  for (size_t i = 0; i < s_.lanes.size(); ++i) {
    if (twin_of(i) == i) line("const int p{} = {};", i, offset_in(s_.place_loops, i));
  }
  line("constexpr int u = 0;");
  declare_loads(false);
  write_loads(false);
  write_nodes(false);
}

void MapWriter::declare_rows() {
  for (size_t i = 0; i < s_.lanes.size(); ++i) {
    if (twin_of(i) == i && s_.moves(i)) line("int r{}[{}];", i, s_.unroll);
  }
  declare_loads(true);
}

void MapWriter::write_row_offsets() {
  write_coordinates(s_.row_loops, "row");
  for (size_t i = 0; i < s_.lanes.size(); ++i) {
    if (twin_of(i) == i && s_.moves(i)) line("r{0}[u] = p{0} + {1};", i, offset_in(s_.row_loops, i));
  }
}

void MapWriter::write_row() {
  write_nodes(true);
  write_stores();
}

std::vector<int> MapWriter::lasting_nodes() const {
  std::vector<int> found;
  for (size_t i = 0; i < map_.nodes.size(); ++i) {
    const Node& node = map_.nodes[i];
    for (const int operand : {node.a, node.b, node.c}) {
      const bool lasts = operand >= 0 && variations_[i].by_row && !variations_[operand].by_row;
      if (lasts && std::ranges::count(found, operand) == 0) found.push_back(operand);
    }
  }
  return found;
}

void MapWriter::write_result_stores() {
  std::vector<Loop> loops = s_.place_loops;
  std::erase_if(loops, [](const Loop& loop) { return loop.reduced; });
  source_.results = result_lanes();
  for (const Loop& loop : loops) source_.results *= loop.size;
  const int64_t count = map_.domain.count() / source_.results;
  int k = 0;
  for (const auto& [key, results] : accumulators_) {
    line("__device__ __forceinline__ void store{}(const Arguments& a, int result, {}::Partial total) {{", k, key.first);
    line("int place = result / {0}; const int v = result % {0};", result_lanes());
    write_coordinates(loops, "place");
    for (const size_t i : results) {
      const size_t operand = op_.inputs.size() + i;
      const Reduction reduction = map_.results[i].reduction;
      const std::string total = reduction == Reduction::kMean       ? "Moments::mean(total, " + number(count) + ")"
                                : reduction == Reduction::kVariance ? "Moments::variance(total, " + number(count) + ")"
                                                                    : "total";
      const std::string place = offset_in(loops, operand);
      line("static_cast<float*>(a.at[{}])[{} + v * {}] = {};", operand, place, number(s_.lane_strides[operand]), total);
    }
    line("}}");
    line("__device__ __forceinline__ {}::Partial* partials{}(const Arguments& a) {{", key.first, k++);
    line("return reinterpret_cast<{}::Partial*>(static_cast<char*>(a.at[{}]) + {}LL * {} * {});\n}}", key.first,
         source_.pointers.size() - 1, partials_before(key), launcher(MapSource::kSplits), number(source_.results));
    source_.partial_bytes_per_result += partial_bytes(key);
  }
}

// Each accumulator has a row of blocks, along y.
void MapWriter::write_finish_kernel() {
  const std::string results = number(source_.results);
  line("extern \"C\" __global__ void __launch_bounds__({}) finish(const GRID_CONSTANT Arguments a) {{",
       kMostFinishThreads);
  line("__shared__ double2 shared[{}];", kMostFinishThreads);
  line("const int column = threadIdx.x % {0}, row = threadIdx.x / {0}, rows = blockDim.x / {0};", kFinishPlaces);
  line("const int result = blockIdx.x * {} + column;", kFinishPlaces);
  line("await_inputs();\nadmit_successor();");
  int k = 0;
  for (const auto& [key, unused] : accumulators_) {
    line("if (blockIdx.y == {1}) {{\n{0}::Partial* const table = reinterpret_cast<{0}::Partial*>(shared);", key.first,
         k);
    line("if (result < {0}) table[threadIdx.x] = merge_column<{1}>(partials{2}(a), result, {0}, row, rows, {3});",
         results, key.first, k, launcher(MapSource::kSplits));
    line("__syncthreads();");
    line("if (result < {} && row == 0) store{}(a, result, merge_column<{}>(table, column, {}, 0, 1, rows));\n}}",
         results, k++, key.first, kFinishPlaces);
  }
  line("}}");
  source_.accumulators = k;
}

// The wide partial results come first, which keeps them aligned.
int MapWriter::partials_before(const AccumulatorKey& key) const {
  int bytes = 0;
  for (const auto& [other, unused] : accumulators_) {
    if (std::pair(-partial_bytes(other), other) < std::pair(-partial_bytes(key), key)) bytes += partial_bytes(other);
  }
  return bytes;
}

MapSource MapWriter::finished() {
  source_.text = fmt::format("struct Arguments {{ void* at[{}]; int n[{}]; }};\n", source_.pointers.size(),
                             source_.numbers.size()) +
                 source_.text;
  return std::move(source_);
}

}  // namespace cortado::cuda
