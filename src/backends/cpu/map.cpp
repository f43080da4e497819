#include <algorithm>
#include <cmath>
#include <memory>

#include "backends/cpu/map_code.h"
#include "backends/cpu/parallel.h"
#include "kernels/elements.h"

namespace cortado::cpu {
namespace {

struct alignas(64) Register {
  float points[kTilePoints];
};

double identity(const Accumulator& accumulator) { return accumulator.kind == Accumulator::Kind::kMax ? -HUGE_VAL : 0; }

// Runs the tiles of a MapCode in their order, from any one on. A thread may have only one at a time.
class Interpreter {
 public:
  Interpreter(const MapCode& code, int64_t first_tile) : code_(code), memory_(thread_memory()) {
    grow(memory_.registers, code.register_count);
    grow(memory_.accumulators, code.accumulators.size() * kTilePoints);
    grow(memory_.values, code.registers.size());
    for (size_t node = 0; node < code.registers.size(); ++node) {
      if (code.registers[node] >= 0) memory_.values[node] = memory_.registers[code.registers[node]].points;
    }
    memory_.offsets.assign(code.operands.size(), 0);
    memory_.counters.assign(code.loops.size(), 0);
    for (int level = static_cast<int>(code.loops.size()) - 1; level >= 0; --level) {
      const int64_t size = code.loops[level].size;
      move(level, first_tile % size);
      first_tile /= size;
    }
    frame_ = {code.operands.data(), memory_.offsets.data(), memory_.values.data(), memory_.accumulators.data()};
  }

  // Runs that many tiles, and leaves the position on the last one.
  void run(int64_t tiles) {
    for (int64_t i = 0; i < tiles; ++i) {
      run_tile(started_ ? advance() : 0);
      started_ = true;
    }
  }

  // Runs tiles of one group, and gives each accumulator's total for each slot.
  void reduce(int64_t tiles, double* totals) {
    for (size_t i = 0; i < code_.accumulators.size(); ++i) {
      std::fill_n(frame_.accumulators + i * kTilePoints, code_.points, identity(code_.accumulators[i]));
      std::fill_n(totals + i * code_.slots, code_.slots, identity(code_.accumulators[i]));
    }
    run(tiles);
    for (size_t i = 0; i < code_.accumulators.size(); ++i) {
      fold(code_.accumulators[i].kind, code_.slot_walk, code_.points, frame_.accumulators + i * kTilePoints,
           totals + i * code_.slots);
    }
  }

  // For the group of the current tile.
  void store_reduced(const double* totals) const {
    const int slots = at_short_tile() ? code_.last_slots : code_.slots;
    const auto count = static_cast<double>(code_.reduced_points);
    for (const ReducedOutput& output : code_.reduced_outputs) {
      const MapOperand& operand = code_.operands[output.operand];
      std::byte* first = operand.data + frame_.offsets[output.operand] * size_of(operand.dtype);
      for (int slot = 0; slot < slots; ++slot) {
        double result = totals[output.total * code_.slots + slot];
        if (output.reduction == Reduction::kMean || output.reduction == Reduction::kVariance) result /= count;
        if (output.reduction == Reduction::kVariance) {
          result = std::max(totals[output.squares * code_.slots + slot] / count - result * result, 0.0);
        }
        const Walk& walk = operand.walk;
        kernels::store_any(first, operand.dtype, walk.starts[slot / walk.run] + slot % walk.run * walk.stride,
                           static_cast<float>(result));
      }
    }
  }

 private:
  // Some tens of KiB, kept from op to op like a stack.
  struct Memory {
    std::vector<Register> registers;
    std::vector<double> accumulators;
    std::vector<float*> values;
    std::vector<int64_t> offsets, counters;
  };
  static Memory& thread_memory() {
    thread_local Memory memory;
    return memory;
  }
  template <typename T>
  static void grow(std::vector<T>& vector, size_t size) {
    if (vector.size() < size) vector.resize(size);
  }

  bool at_short_tile() const {
    return code_.cut_loop >= 0 && memory_.counters[code_.cut_loop] + 1 == code_.loops[code_.cut_loop].size;
  }

  void move(int level, int64_t steps) {
    memory_.counters[level] += steps;
    const std::vector<int64_t>& strides = code_.loops[level].strides;
    for (size_t i = 0; i < strides.size(); ++i) memory_.offsets[i] += steps * strides[i];
  }

  // Goes to the next tile, and returns the first instruction that must run again.
  int advance() {
    int level = static_cast<int>(code_.loops.size()) - 1;
    for (; memory_.counters[level] + 1 == code_.loops[level].size; --level) move(level, -memory_.counters[level]);
    move(level, 1);
    return code_.resume_at[level];
  }

  void run_tile(int first_instruction) const {
    const int own_points = at_short_tile() ? code_.last_points : code_.points;
    for (const Instruction& instruction : std::span(code_.instructions).subspan(first_instruction)) {
      if (const int operand = instruction.lies_on; operand >= 0) {
        frame_.values[instruction.value] =
            reinterpret_cast<float*>(frame_.operands[operand].data) + frame_.offsets[operand];
      }
      if (instruction.routine == nullptr) continue;
      const int points = instruction.whole ? code_.points : own_points;
      instruction.routine(instruction, frame_, instruction.uniform ? 1 : points);
      if (instruction.uniform) {
        float* value = frame_.values[instruction.value];
        std::fill_n(value, points, float{value[0]});
      }
    }
  }

  const MapCode& code_;
  Memory& memory_;
  Frame frame_;
  bool started_ = false;
};

int64_t work_of(const MapCode& code) {
  return code.groups * code.tiles_per_group * code.points * static_cast<int64_t>(code.instructions.size()) / 2;
}

// Into how many parts each group is cut, so that threads can share it. The shape alone decides, and with it the order
// of the sums.
int64_t parts_per_group(const MapCode& code) {
  constexpr int64_t kTasks = 64, kTilesPerTask = 64;
  return std::max<int64_t>(std::min(kTasks / code.groups, code.tiles_per_group / kTilesPerTask), 1);
}

void run_whole_groups(const MapCode& code) {
  parallel_for(code.groups, work_of(code), [&](int64_t begin, int64_t end) {
    std::vector<double> totals(code.accumulators.size() * code.slots);
    Interpreter interpreter(code, begin * code.tiles_per_group);
    for (int64_t group = begin; group < end; ++group) {
      interpreter.reduce(code.tiles_per_group, totals.data());
      interpreter.store_reduced(totals.data());
    }
  });
}

void run_groups_in_parts(const MapCode& code, int64_t parts) {
  const int64_t width = static_cast<int64_t>(code.accumulators.size()) * code.slots;
  std::vector<double> totals(code.groups * parts * width);
  const auto first_tile = [&](int64_t task) { return task * code.tiles_per_group / parts; };
  parallel_for(code.groups * parts, work_of(code), [&](int64_t begin, int64_t end) {
    Interpreter interpreter(code, first_tile(begin));
    for (int64_t task = begin; task < end; ++task) {
      interpreter.reduce(first_tile(task + 1) - first_tile(task), &totals[task * width]);
    }
  });
  const Walk in_order = {.run = code.slots, .stride = 1, .starts = {0}};
  for (int64_t group = 0; group < code.groups; ++group) {
    double* merged = &totals[group * parts * width];
    for (int64_t part = 1; part < parts; ++part) {
      for (size_t i = 0; i < code.accumulators.size(); ++i) {
        double* slots = merged + i * code.slots;
        fold(code.accumulators[i].kind, in_order, code.slots, slots + part * width, slots);
      }
    }
    Interpreter(code, group * code.tiles_per_group).store_reduced(merged);
  }
}

void run(const MapCode& code) {
  if (code.reduced_outputs.empty()) {
    parallel_for(code.groups * code.tiles_per_group, work_of(code),
                 [&](int64_t begin, int64_t end) { Interpreter(code, begin).run(end - begin); });
  } else if (const int64_t parts = parts_per_group(code); parts > 1) {
    run_groups_in_parts(code, parts);
  } else {
    run_whole_groups(code);
  }
}

}  // namespace

Task prepare(const MapOp& map, const Operands& operands) {
  return {[code = compile_map(map, operands)] { run(code); }, "tiles"};
}

}  // namespace cortado::cpu
