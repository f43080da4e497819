#include "memory/delayed_reuse.h"

#include <algorithm>

#include "memory/lifetimes.h"
#include "memory/placement.h"

namespace cortado {
namespace {

constexpr int kRestingOps = 6;
constexpr size_t kMostOps = 4000;  // placing takes time in the square of the buffers

// All buffers gain one op in turn, so that they share the room evenly.
void prolong(Plan& plan, int64_t most_live_bytes) {
  const std::vector<Op>& ops = plan.program.ops;
  std::vector<int64_t> live = live_bytes(plan.placements, ops.size());
  const std::vector<bool> is_overwritten = overwritten_buffers(plan.placements);
  for (int round = 0; round < kRestingOps; ++round) {
    for (size_t id = 0; id < plan.placements.size(); ++id) {
      Placement& life = plan.placements[id];
      if (life.bytes == 0 || is_overwritten[id] || life.last + 1 == std::ssize(ops) ||
          ops[life.last].stage == Stage::kForward || live[life.last + 1] + life.bytes > most_live_bytes) {
        continue;
      }
      live[++life.last] += life.bytes;
    }
  }
}

}  // namespace

void delay_reuse(Plan& plan) {
  const Program& program = plan.program;
  const bool goes_back = std::ranges::find(program.ops, Stage::kBackward, &Op::stage) != program.ops.end();
  if (!program.target.gpu || !program.target.optimize || !goes_back || program.ops.size() > kMostOps) return;
  // Near the peak, holes would make the arena larger.
  for (const int percent : {92, 80}) {
    Plan longer = plan;
    prolong(longer, plan.peak_live_bytes * percent / 100);
    place_buffers(longer, plan.arena_bytes);
    if (longer.arena_bytes > plan.arena_bytes) continue;
    for (size_t id = 0; id < plan.placements.size(); ++id) plan.placements[id].offset = longer.placements[id].offset;
    return;
  }
}

}  // namespace cortado
