#include "memory/gather_small_maps.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "ir/fusion.h"
#include "memory/lifetimes.h"

namespace cortado {
namespace {

// About as many as one launch has room for the arguments of.
constexpr int kMostGathered = 24;
constexpr int kFurthestMove = 256;  // in ops

bool writes_operand_of(const Op& op, const Op& other) {
  return std::ranges::any_of(op.outputs, [&](const View& view) {
    return std::ranges::count(other.inputs, view.buffer, &View::buffer) > 0 ||
           std::ranges::count(other.outputs, view.buffer, &View::buffer) > 0;
  });
}

bool can_pass(const Op& op, const Op& other) {
  return other.as<CallOp>() == nullptr && other.as<AllReduceOp>() == nullptr && !writes_operand_of(op, other) &&
         !writes_operand_of(other, op);
}

int64_t arena_bytes_of(const Program& program, const std::vector<View>& views) {
  int64_t bytes = 0;
  for (const View& view : views) {
    if (!view.is_index() && program.buffers[view.buffer].in_arena())
      bytes += aligned(program.buffers[view.buffer].bytes());
  }
  return bytes;
}

// Moves the Maps that read nothing of the arena up, or those that write nothing to it down, to the last that stayed.
void gather(Program& program, bool upwards) {
  const int count = static_cast<int>(program.ops.size());
  std::vector<int64_t> live = live_bytes(find_lifetimes(program), count);
  const int64_t peak = std::ranges::max(live);
  std::vector<int> places(count);
  std::iota(places.begin(), places.end(), 0);
  for (int i = 0, anchor = -1, gathered = 0; i < count; ++i) {
    const int at = upwards ? i : count - 1 - i;
    const Op& op = program.ops[at];
    if (!is_small_map(program, at) || arena_bytes_of(program, upwards ? op.inputs : op.outputs) > 0) continue;
    const int64_t bytes = arena_bytes_of(program, upwards ? op.outputs : op.inputs);
    const int first = upwards ? anchor : at + 1, last = upwards ? at - 1 : anchor;
    bool moves = anchor >= 0 && gathered < kMostGathered && std::abs(at - anchor) <= kFurthestMove;
    for (int passed = first; moves && passed <= last; ++passed) {
      moves = live[passed] + bytes <= peak && can_pass(op, program.ops[passed]);
    }
    if (!moves) anchor = at, gathered = 0;
    for (int passed = first; moves && passed <= last; ++passed) live[passed] += bytes;
    places[at] = anchor;
    ++gathered;
  }

  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int at) { return places[at]; });
  std::vector<Op> ops;
  ops.reserve(count);
  for (const int at : order) ops.push_back(std::move(program.ops[at]));
  program.ops = std::move(ops);
}

}  // namespace

void gather_small_maps(Program& program) {
  if (program.ops.empty()) return;
  gather(program, /*upwards=*/true);
  gather(program, /*upwards=*/false);
}

}  // namespace cortado
