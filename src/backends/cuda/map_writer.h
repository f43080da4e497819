#pragma once

#include <fmt/core.h>

#include <map>
#include <string>
#include <vector>

#include "backends/cuda/map_source.h"

namespace cortado::cuda {

// Writes the parts of a MapOp's CUDA text that its own kernel and a convolution's epilogue have in common.
//
// In the text, n3 is node 3, x2 what was loaded of operand 2, at2 its address, and p2 and r2 its offsets for the place
// and for the row. Operands with equal strides share those offsets. u counts a thread's rows, and v its lanes.
class MapWriter {
 protected:
  // Input `given`, if not -1, is not loaded: the text finds it in a Pack of that name.
  MapWriter(const BoundPlan& bound, const Op& op, const MapSchedule& schedule, int given = -1);

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    source_.text += fmt::format(format, std::forward<Args>(args)...);
    source_.text += '\n';
  }
  static std::string launcher(MapSource::Number number);
  // Makes it an argument, and returns how to name that.
  std::string number(int64_t value);
  int result_lanes() const { return s_.width_in_places ? s_.width : 1; }

  // The addresses, the accumulators and their count `taken`.
  void write_declarations();
  // Uses up the variable `place`, and computes all that does not change from row to row.
  void write_place();
  // The registers for the offsets and loads of `unroll` rows.
  void declare_rows();
  // Uses up the variable `row`, for the offsets of row u.
  void write_row_offsets();
  void write_loads(bool by_row);
  // Computes, stores and accumulates row u.
  void write_row();

  // Computes the nodes that change from row to row, or the others.
  void write_nodes(bool by_row);
  // Of those others, the ones that a row needs.
  std::vector<int> lasting_nodes() const;
  bool differs_by_lane(int node) const { return variations_[node].by_lane; }
  std::string value(int node) const;
  std::string formula(const Node& node);

  // Defines store0, store1...: each puts an accumulator's merged total at the result of that number. Also defines
  // partials0, partials1..., the tables of what the blocks leave for `finish`.
  void write_result_stores();
  void write_finish_kernel();
  MapSource finished();

  using AccumulatorKey = std::pair<std::string, int>;  // its kind in the prelude, and its node
  static int partial_bytes(const AccumulatorKey& key) { return key.first == "Moments" ? 16 : 4; }

  const MapSchedule& s_;
  std::map<AccumulatorKey, std::vector<size_t>> accumulators_;  // with the results that each serves
  MapSource source_;

 private:
  struct Variation {
    bool by_row = false, by_lane = false;
  };

  const View& view(size_t i) const;
  const char* type(size_t operand) const;
  void write_coordinates(const std::vector<Loop>& loops, const char* index);
  std::string offset_in(const std::vector<Loop>& loops, size_t operand);
  size_t twin_of(size_t operand) const;
  std::string offset(size_t operand, bool by_lane);
  std::string gathered_address(const Node& node, bool by_lane);
  bool is_stored_load(const Node& node) const;
  void declare_loads(bool by_row);
  void write_stores();
  int partials_before(const AccumulatorKey& key) const;

  const BoundPlan& bound_;
  const Op& op_;
  const MapOp& map_;
  int given_;
  std::vector<Variation> variations_;  // by node
};

}  // namespace cortado::cuda
