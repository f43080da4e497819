#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/tasks.h"
#include "ir/loop_nest.h"

// A MapOp as code for an interpreter whose every instruction works on a tile: some hundred neighbouring points of the
// domain, which stay in the first-level cache. A tile spans the innermost loops whole, and a piece of the next one.
namespace cortado::cpu {

constexpr int kTilePoints = 512;

// Where the points of a tile lie, from its first: in runs of equal length. A short tile has only the first points.
struct Walk {
  int run = 1;
  int stride = 0;
  std::vector<int32_t> starts;

  bool is_contiguous() const { return starts.size() == 1 && (stride == 1 || run == 1); }
};

struct MapOperand {
  std::byte* data = nullptr;  // null for an index view
  DType dtype = DType::kF32;
  int64_t origin = 0;  // the offset of an index view
  Walk walk;           // of a reduced output, over the slots
};

// One thread's state at one tile.
struct Frame {
  const MapOperand* operands = nullptr;
  const int64_t* offsets = nullptr;  // by operand
  float** values = nullptr;          // by node
  double* accumulators = nullptr;    // kTilePoints for each
};

struct Instruction;
using Routine = void (*)(const Instruction&, const Frame&, int points);

struct Instruction {
  Routine routine = nullptr;  // null if `lies_on` is all that there is to do
  Node node;                  // a store reads `a` and writes operand `slot`; so does a reduction, to an accumulator
  int value = -1;             // the node that it computes
  int lies_on = -1;           // the operand whose memory holds that value, in place of a register
  bool whole = false;         // its value is kept for later tiles, so it fills a short one too
  bool uniform = false;       // its value is the same at all points
};

// A running total for each point of the tile. A slot is one element of a reduced output, within a tile.
struct Accumulator {
  enum class Kind : uint8_t { kSum, kSquares, kMax };
  int node = 0;
  Kind kind = Kind::kSum;
  bool operator==(const Accumulator& other) const = default;
};

struct ReducedOutput {
  int operand = 0;
  Reduction reduction = Reduction::kSum;
  int total = 0, squares = -1;  // accumulators
};

struct MapCode {
  // The loops over tiles, outermost first, the reduced ones last. Tiles that differ only in those are a group.
  std::vector<Loop> loops;
  int64_t groups = 1, tiles_per_group = 1;
  int64_t reduced_points = 1;  // that go into one slot
  int points = 1, slots = 1;
  // The last tile along this loop has fewer.
  int cut_loop = -1, last_points = 1, last_slots = 1;
  Walk slot_walk;  // the slot of each point

  std::vector<MapOperand> operands;  // inputs, then outputs
  std::vector<Instruction> instructions;
  std::vector<int> resume_at;  // by loop: the first instruction whose result changes when that loop advances
  std::vector<int> registers;  // by node; -1 if it needs none
  int register_count = 0;
  std::vector<Accumulator> accumulators;
  std::vector<ReducedOutput> reduced_outputs;
};

// Fills in all down to the operands. Returns whether each of them has a stride within the tile.
std::vector<bool> cut_into_tiles(const Operands& operands, MapCode& code);
MapCode compile_map(const MapOp& map, const Operands& operands);

// `uniform_keys` says that a random number's key is the same at all points of a tile.
Routine node_routine(const Node& node, const MapOperand* operand, bool uniform_keys);
// outer(inner(a, b), c), or outer(c, inner(a, b)). Null if there is none for this pair.
Routine chain_routine(Fn inner, Fn outer, bool inner_is_first);
Routine store_routine(DType type);
Routine accumulate_routine(Accumulator::Kind kind);
// Adds the totals of the first `points` points to those of their slots.
void fold(Accumulator::Kind kind, const Walk& slot_walk, int points, const double* totals, double* slots);

}  // namespace cortado::cpu
