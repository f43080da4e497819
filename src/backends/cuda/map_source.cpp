#include "backends/cuda/map_source.h"

#include <algorithm>
#include <cstring>

#include "backends/cuda/map_writer.h"

namespace cortado::cuda {
namespace {

std::string kernel_head() {
  return fmt::format("extern \"C\" __global__ void __launch_bounds__({}, 2) map(const GRID_CONSTANT Arguments a)",
                     kMapThreads);
}

class KernelWriter : MapWriter {
 public:
  KernelWriter(const BoundPlan& bound, const Op& op, const MapSchedule& schedule) : MapWriter(bound, op, schedule) {}

  MapSource write() && {
    if (!accumulators_.empty()) write_result_stores();
    write_map_kernel();
    if (!accumulators_.empty()) write_finish_kernel();
    return finished();
  }

 private:
  void write_row_loop() {
    const std::string rows = number(s_.rows());
    const std::string step = launcher(MapSource::kRowStep);
    line("const unsigned begin = blockIdx.y * {};", launcher(MapSource::kBlockStep));
    line("const unsigned end = min(begin + {}, static_cast<unsigned>({}));", launcher(MapSource::kBlockSpan), rows);
    line("for (unsigned first = begin + block_row; first < end; first += {} * {}) {{", s_.unroll, step);
    // All loads come first: the compiler could not move them past the stores, which may be to the same memory.
    declare_rows();
    line("EACH(u, {}) if (first + u * {} < end) {{", s_.unroll, step);
    line("int row = first + u * {};", step);
    line("if ({}) row = {} - 1 - row;", launcher(MapSource::kBackwards), rows);
    write_row_offsets();
    write_loads(true);
    line("}}");
    line("EACH(u, {}) if (first + u * {} < end) {{", s_.unroll, step);
    line("constexpr bool is_real = true;");
    write_row();
    line("}}\n}}");
  }

  void write_map_kernel() {
    const std::string block_places = launcher(MapSource::kBlockPlaces);
    line("{} {{", kernel_head());
    write_declarations();
    if (s_.width_in_places) {
      line("const int block_place = threadIdx.x % {0}, block_row = threadIdx.x / {0};", block_places);
    } else {
      line("const int block_place = threadIdx.x / {0}, block_row = threadIdx.x % {0};",
           launcher(MapSource::kBlockRows));
    }
    line("int place = blockIdx.x * {} + block_place;", block_places);
    line("await_inputs();\nadmit_successor();");
    line("if (place < {}) {{", number(s_.places()));
    write_place();
    write_row_loop();
    line("}}");
    if (!accumulators_.empty()) write_block_merge();
    line("}}");
  }

  void write_block_merge() {
    const bool has_moments = std::any_of(accumulators_.begin(), accumulators_.end(),
                                         [](const auto& each) { return partial_bytes(each.first) == 16; });
    // Places that go into one result leave their totals as further splits would.
    const std::string results = number(source_.results * s_.reduced_places());
    line("__shared__ double2 shared[{}];", kMapThreads * result_lanes() / (has_moments ? 1 : 4));
    line("const int columns = {} * {};", launcher(MapSource::kBlockPlaces), result_lanes());
    int k = 0;
    for (const auto& [key, unused] : accumulators_) {
      if (k > 0) line("__syncthreads();");
      line("{{\n{0}::Partial* const table = reinterpret_cast<{0}::Partial*>(shared);", key.first);
      line("EACH(v, {0}) table[block_row * columns + block_place * {0} + v] = total{1}[v].partial(taken);",
           result_lanes(), k);
      line("__syncthreads();");
      line("for (int column = threadIdx.x; column < columns; column += blockDim.x) {{");
      line("const int result = blockIdx.x * columns + column;\nif (result >= {}) break;", results);
      line("const auto total = merge_column<{}>(table, column, columns, 0, 1, {});", key.first,
           launcher(MapSource::kBlockRows));
      line("if ({2} == 1) store{0}(a, result, total); else partials{0}(a)[blockIdx.y * {1} + result] = total;", k++,
           results, launcher(MapSource::kSplits));
      line("}}\n}}");
    }
  }
};

class EpilogueWriter : MapWriter {
 public:
  EpilogueWriter(const BoundPlan& bound, const Op& op, const MapSchedule& schedule, int given)
      : MapWriter(bound, op, schedule, given) {}

  MapSource write() && {
    line("constexpr int kWidth = {}, kUnroll = {};", s_.width, s_.unroll);
    if (!accumulators_.empty()) write_result_stores();
    line("template <typename Source>");
    line(
        "__device__ __forceinline__ void run_epilogue(const Arguments& a, const EpilogueThread& thread, Source source) "
        "{{");
    write_declarations();
    line("int place = thread.place;");
    write_place();
    declare_rows();
    line("source([&](int u, int row) INLINED {{");
    write_row_offsets();
    write_loads(true);
    line("}}, [&](int u, int row, const auto& given, bool is_real) INLINED {{");
    write_row_offsets();
    write_row();
    line("}});");
    int k = 0;
    for (const auto& [key, unused] : accumulators_) {
      line("thread.merge(total{}, taken, [&](int result, {}::Partial total) {{", k, key.first);
      line("if ({1} == 1) store{0}(a, result, total); else partials{0}(a)[thread.split * {2} + result] = total;\n}});",
           k++, launcher(MapSource::kSplits), number(source_.results));
    }
    line("}}");
    if (!accumulators_.empty()) write_finish_kernel();
    return finished();
  }
};

class PrologueWriter : MapWriter {
 public:
  PrologueWriter(const BoundPlan& bound, const Op& op, const MapSchedule& schedule, int given)
      : MapWriter(bound, op, schedule, given), map_(*op.as<MapOp>()) {}

  PrologueSource write() && {
    std::vector<int> factors, constants;
    for (const int node : lasting_nodes()) (map_.nodes[node].fn == Fn::kConstant ? constants : factors).push_back(node);
    const int count = std::max(static_cast<int>(factors.size()), 1);
    line("constexpr int kWidth = {}, kFactors = {};\ntypedef float Factors[kFactors][kWidth];", s_.width, count);

    line("__device__ __forceinline__ void find_factors(const Arguments& a, int place, Factors& factors) {{");
    write_declarations();
    write_place();
    for (size_t k = 0; k < factors.size(); ++k) line("EACH(v, kWidth) factors[{}][v] = {};", k, value(factors[k]));
    line("}}");

    line("template <typename Given>");
    line(
        "__device__ __forceinline__ void apply(const Arguments& a, const Factors& factors, const Given& given, float "
        "(&y)[kWidth]) {{");
    for (const int node : constants) line("const float n{} = {};", node, formula(map_.nodes[node]));
    for (size_t k = 0; k < factors.size(); ++k) {
      line("const auto& n{} = factors[{}]{};", factors[k], k, differs_by_lane(factors[k]) ? "" : "[0]");
    }
    write_nodes(true);
    line("EACH(v, kWidth) y[v] = {};\n}}", value(map_.results[0].node));
    MapSource source = finished();
    source.text = fmt::format("namespace prologue {{\n{}}}\n", source.text);
    return {std::move(source), count};
  }

 private:
  const MapOp& map_;
};

}  // namespace

PrologueSource write_prologue_source(const BoundPlan& bound, const Op& op, const MapSchedule& schedule, int given) {
  return PrologueWriter(bound, op, schedule, given).write();
}

std::vector<uint64_t> MapSource::packed_arguments() const {
  std::vector<uint64_t> words(pointers.size() + (numbers.size() + 1) / 2);
  std::memcpy(words.data(), pointers.data(), pointers.size() * sizeof(void*));
  std::memcpy(words.data() + pointers.size(), numbers.data(), numbers.size() * sizeof(int32_t));
  return words;
}

std::string MapSource::callable_text() const {
  const std::string head = kernel_head();
  return std::string(text).replace(text.find(head), head.size(),
                                   "__device__ __forceinline__ void run(const Arguments& a, const uint2 blockIdx)");
}

MapSource write_map_source(const BoundPlan& bound, const Op& op, const MapSchedule& schedule) {
  return KernelWriter(bound, op, schedule).write();
}

MapSource write_epilogue_source(const BoundPlan& bound, const Op& op, const MapSchedule& schedule, int given) {
  return EpilogueWriter(bound, op, schedule, given).write();
}

}  // namespace cortado::cuda
