#include "backends/cpu/map_code.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace cortado::cpu {
namespace {

class MapCompiler {
 public:
  MapCompiler(const MapOp& map, const Operands& operands)
      : map_(map), nodes_(map.nodes), inputs_(static_cast<int>(operands.op.inputs.size())), facts_(map.nodes.size()) {
    moves_in_tile_ = cut_into_tiles(operands, code_);
    for (const View& view : operands.op.inputs) is_index_.push_back(view.is_index());
  }

  MapCode compile() && {
    find_dependences();
    bypass_relus();
    form_chains();
    emit_nodes();
    emit_reductions();
    emit_stores();
    assign_registers();
    return std::move(code_);
  }

 private:
  struct NodeFacts {
    int level = -1;  // the innermost loop over tiles along which it changes
    bool varies_in_tile = false, varies_along_cut = false;
    int readers = 0;                  // nodes and results; without any, it is not computed
    Routine chain = nullptr;          // if it has taken in one of its arguments
    int position = 0, last_use = -1;  // instructions
    bool kept = false;                // it is read at an inner level, so its register is its own
  };

  static std::array<int, 3> arguments(const Node& node) { return {node.a, node.b, node.c}; }
  static bool reads_operand(const Node& node) {
    return node.fn == Fn::kLoad || node.fn == Fn::kGather || node.fn == Fn::kRandom;
  }
  int innermost_level() const { return static_cast<int>(code_.loops.size()) - 1; }
  bool is_plain(int operand) const {
    return code_.operands[operand].dtype == DType::kF32 && code_.operands[operand].walk.is_contiguous();
  }
  bool share_memory(int input, int output) const {
    return !is_index_[input] && code_.operands[input].data == code_.operands[output].data;
  }

  void find_dependences() {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Node& node = nodes_[i];
      NodeFacts& own = facts_[i];
      if (reads_operand(node)) {
        own.varies_in_tile = moves_in_tile_[node.slot];
        for (int level = 0; level <= innermost_level(); ++level) {
          if (code_.loops[level].strides[node.slot] == 0) continue;
          own.level = level;
          own.varies_along_cut |= level == code_.cut_loop;
        }
      }
      for (const int argument : arguments(node)) {
        if (argument < 0) continue;
        own.level = std::max(own.level, facts_[argument].level);
        own.varies_in_tile |= facts_[argument].varies_in_tile;
        own.varies_along_cut |= facts_[argument].varies_along_cut;
      }
    }
  }

  // A ReLU is positive where its argument is, so its gradient can do without it.
  void bypass_relus() {
    for (const MapOp::Result& result : map_.results) ++facts_[result.node].readers;
    for (int i = static_cast<int>(nodes_.size()) - 1; i >= 0; --i) {
      Node& node = nodes_[i];
      if (node.fn == Fn::kReluGradient && nodes_[node.a].fn == Fn::kRelu) node.a = nodes_[node.a].a;
      for (const int argument : arguments(node)) {
        if (argument >= 0 && facts_[i].readers > 0) ++facts_[argument].readers;
      }
    }
  }

  // A node takes in an argument that nothing else reads, and that changes as often as it does.
  void form_chains() {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      Node& node = nodes_[i];
      NodeFacts& own = facts_[i];
      for (const bool first : {true, false}) {
        const int inner = first ? node.a : node.b, other = first ? node.b : node.a;
        if (inner < 0 || own.readers == 0 || own.chain != nullptr) continue;
        NodeFacts& taken = facts_[inner];
        if (taken.readers != 1 || taken.chain != nullptr || taken.level != own.level) continue;
        own.chain = chain_routine(nodes_[inner].fn, node.fn, first);
        if (own.chain == nullptr) continue;
        taken.readers = 0;
        node = {.fn = node.fn, .a = nodes_[inner].a, .b = nodes_[inner].b, .c = other >= 0 ? other : nodes_[inner].a};
      }
    }
  }

  void emit(const Instruction& instruction, int level) {
    for (const int argument : arguments(instruction.node)) {
      if (argument < 0) continue;
      facts_[argument].last_use = static_cast<int>(code_.instructions.size());
      facts_[argument].kept |= facts_[argument].level < level;
    }
    code_.instructions.push_back(instruction);
  }

  // A load is left where it is, unless a store might replace it there before another one has copied it.
  bool may_stay_in_memory(int load) const {
    const int input = nodes_[load].slot;
    bool stored = false, replaced = false;
    for (int i = 0; i < static_cast<int>(map_.results.size()); ++i) {
      stored |= map_.results[i].node == load;
      replaced |= share_memory(input, inputs_ + i);
    }
    return is_plain(input) && !(stored && replaced);
  }

  // From the outermost level inwards, so that a tile can start part of the way in.
  void emit_nodes() {
    std::vector<int> order(nodes_.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return facts_[a].level < facts_[b].level; });
    code_.resume_at.assign(code_.loops.size(), 0);
    for (const int value : order) {
      const Node& node = nodes_[value];
      NodeFacts& own = facts_[value];
      if (own.readers == 0) continue;
      own.position = static_cast<int>(code_.instructions.size());
      for (int level = own.level + 1; level <= innermost_level(); ++level) code_.resume_at[level] = own.position + 1;

      Instruction instruction{.node = node, .value = value, .whole = !own.varies_along_cut};
      if (node.fn == Fn::kLoad && may_stay_in_memory(value)) {
        instruction.lies_on = node.slot;
      } else {
        const bool uniform_keys =
            node.fn == Fn::kRandom && !facts_[node.a].varies_in_tile && !facts_[node.b].varies_in_tile;
        const MapOperand* operand = reads_operand(node) ? &code_.operands[node.slot] : nullptr;
        instruction.routine = own.chain != nullptr ? own.chain : node_routine(node, operand, uniform_keys);
        instruction.uniform = !own.varies_in_tile;
      }
      emit(instruction, own.level);
    }
  }

  int accumulator(int node, Accumulator::Kind kind) {
    std::vector<Accumulator>& all = code_.accumulators;
    const auto index = static_cast<int>(std::find(all.begin(), all.end(), Accumulator{node, kind}) - all.begin());
    if (index == static_cast<int>(all.size())) {
      all.push_back({node, kind});
      emit({.routine = accumulate_routine(kind), .node = {.a = node, .slot = index}}, innermost_level());
    }
    return index;
  }

  void emit_reductions() {
    using Kind = Accumulator::Kind;
    for (int i = 0; i < static_cast<int>(map_.results.size()); ++i) {
      const auto [node, reduction] = map_.results[i];
      if (reduction == Reduction::kNone) continue;
      const int total = accumulator(node, reduction == Reduction::kMax ? Kind::kMax : Kind::kSum);
      const int squares = reduction == Reduction::kVariance ? accumulator(node, Kind::kSquares) : -1;
      code_.reduced_outputs.push_back({inputs_ + i, reduction, total, squares});
    }
  }

  // Whether a node can be computed straight into an output: nothing after it may need what was there.
  bool may_compute_in_place(int value, int output) const {
    const NodeFacts& own = facts_[value];
    const Instruction& instruction = code_.instructions[own.position];
    if (!is_plain(output) || instruction.lies_on >= 0 || own.level != innermost_level()) return false;
    if (code_.cut_loop >= 0 && instruction.whole) return false;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Node& node = nodes_[i];
      if (!reads_operand(node) || !share_memory(node.slot, output)) continue;
      if (std::max(facts_[i].position, facts_[i].last_use) > own.position) return false;
    }
    return true;
  }

  void emit_stores() {
    for (int i = 0; i < static_cast<int>(map_.results.size()); ++i) {
      const auto [node, reduction] = map_.results[i];
      const int output = inputs_ + i;
      if (reduction != Reduction::kNone) continue;
      if (may_compute_in_place(node, output)) {
        code_.instructions[facts_[node].position].lies_on = output;
      } else {
        emit({.routine = store_routine(code_.operands[output].dtype), .node = {.a = node, .slot = output}},
             innermost_level());
      }
    }
  }

  void assign_registers() {
    code_.registers.assign(nodes_.size(), -1);
    std::vector<int> spare;
    for (int position = 0; position < static_cast<int>(code_.instructions.size()); ++position) {
      const Instruction& instruction = code_.instructions[position];
      for (const int argument : arguments(instruction.node)) {
        if (argument < 0 || facts_[argument].kept || facts_[argument].last_use != position) continue;
        facts_[argument].last_use = -1;  // it may be named twice
        if (code_.registers[argument] >= 0) spare.push_back(code_.registers[argument]);
      }
      if (instruction.value < 0 || instruction.lies_on >= 0) continue;
      if (spare.empty()) spare.push_back(code_.register_count++);
      code_.registers[instruction.value] = spare.back();
      spare.pop_back();
    }
  }

  const MapOp& map_;
  Expression nodes_;
  int inputs_;
  std::vector<NodeFacts> facts_;
  std::vector<bool> moves_in_tile_, is_index_;
  MapCode code_;
};

}  // namespace

MapCode compile_map(const MapOp& map, const Operands& operands) { return MapCompiler(map, operands).compile(); }

}  // namespace cortado::cpu
