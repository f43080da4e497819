#include "memory/placement.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "base/random.h"
#include "cortado/error.h"
#include "memory/lifetimes.h"

namespace cortado {
namespace {

// One range of the arena, for a buffer and those that are written over it in turn.
struct Slot {
  int64_t offset = 0, bytes = 0;
  int first = 0, last = 0;
  BufferId head = kNoBuffer;
  double priority = 0;
};

// Places the slots by falling priority, each in the tightest gap. Returns the size of the arena, or gives up as soon as
// that reaches `size_to_beat`.
int64_t place_in_order(std::vector<Slot>& slots, int64_t size_to_beat) {
  struct Taken {
    int64_t offset, end;
    int first, last;
  };
  std::stable_sort(slots.begin(), slots.end(), [](const Slot& a, const Slot& b) { return a.priority > b.priority; });
  std::vector<Taken> taken;  // by offset
  taken.reserve(slots.size());
  std::vector<const Taken*> neighbours(slots.size());
  int64_t arena_bytes = 0;
  for (Slot& slot : slots) {
    // Most of the planner's time goes here, and a branch on the lifetimes would be guessed wrong again and again.
    size_t count = 0;
    for (const Taken& other : taken) {
      neighbours[count] = &other;
      count += std::max(other.first, slot.first) <= std::min(other.last, slot.last) ? 1 : 0;
    }
    int64_t end = 0;
    int64_t tightest = INT64_MAX;
    for (const Taken* other : std::span(neighbours).first(count)) {
      const int64_t gap = other->offset - end;
      if (gap >= slot.bytes && gap < tightest) {
        tightest = gap;
        slot.offset = end;
      }
      end = std::max(end, other->end);
    }
    if (tightest == INT64_MAX) slot.offset = end;
    arena_bytes = std::max(arena_bytes, slot.offset + slot.bytes);
    if (arena_bytes >= size_to_beat) break;
    taken.insert(std::ranges::upper_bound(taken, slot.offset, {}, &Taken::offset),
                 {slot.offset, slot.offset + slot.bytes, slot.first, slot.last});
  }
  return arena_bytes;
}

// The largest first is nearly always tight. Where it is not, other orders are tried, in which long lives count more.
double priority_of(const Slot& slot, int attempt) {
  const auto bytes = static_cast<double>(slot.bytes);
  const double op_count = slot.last - slot.first + 1;
  if (attempt == 0) return bytes + op_count / (op_count + 1);
  if (attempt == 1) return op_count + bytes / (bytes + 1);
  const double noise = attempt < 5 ? 1 : std::exp(Random(attempt).gaussian(slot.head) * (attempt % 2 == 0 ? 0.3 : 1.5));
  return bytes * std::pow(op_count, (attempt % 3 + 1) / 3.0) * noise;
}

// Walks through the ops with the buffers that are alive at each, by offset, and asserts that none overlap.
template <typename Visit>
void sweep(const Plan& plan, Visit visit) {
  const size_t op_count = plan.program.ops.size();
  std::vector<std::vector<const Placement*>> starting(op_count);
  std::vector<std::vector<const Placement*>> ending(op_count);
  for (const Placement& placement : plan.placements) {
    if (placement.bytes == 0) continue;
    starting[placement.first].push_back(&placement);
    ending[placement.last].push_back(&placement);
  }
  std::map<int64_t, const Placement*> alive;
  for (size_t at = 0; at < op_count; ++at) {
    // What is written over an input takes its place, so it comes after it.
    std::stable_partition(starting[at].begin(), starting[at].end(),
                          [](const Placement* placement) { return placement->overwrites == kNoBuffer; });
    for (const Placement* placement : starting[at]) {
      const auto [entry, is_new] = alive.try_emplace(placement->offset, placement);
      CORTADO_ASSERT(is_new == (placement->overwrites == kNoBuffer));
      CORTADO_ASSERT(is_new || entry->second == &plan.placements[placement->overwrites]);
      entry->second = placement;
      CORTADO_ASSERT(entry == alive.begin() ||
                     std::prev(entry)->first + std::prev(entry)->second->bytes <= placement->offset);
      CORTADO_ASSERT(placement->offset + placement->bytes <=
                     (std::next(entry) == alive.end() ? plan.arena_bytes : std::next(entry)->first));
    }
    visit(at, alive);
    for (const Placement* placement : ending[at]) {
      const auto entry = alive.find(placement->offset);
      if (entry != alive.end() && entry->second == placement) alive.erase(entry);
    }
  }
}

}  // namespace

void place_buffers(Plan& plan, int64_t limit) {
  std::vector<Placement>& placements = plan.placements;
  const std::vector<int64_t> live = live_bytes(placements, plan.program.ops.size());
  if (live.empty()) return;
  plan.peak_op = static_cast<int>(std::max_element(live.begin(), live.end()) - live.begin());
  plan.peak_live_bytes = live[plan.peak_op];

  std::vector<BufferId> successor(placements.size(), kNoBuffer);
  for (BufferId id = 0; id < static_cast<BufferId>(placements.size()); ++id) {
    if (placements[id].overwrites != kNoBuffer) successor[placements[id].overwrites] = id;
  }
  std::vector<Slot> slots;
  for (BufferId id = 0; id < static_cast<BufferId>(placements.size()); ++id) {
    if (placements[id].bytes == 0 || placements[id].overwrites != kNoBuffer) continue;
    BufferId tail = id;
    while (successor[tail] != kNoBuffer) tail = successor[tail];
    slots.push_back({0, placements[id].bytes, placements[id].first, placements[tail].last, id});
  }

  const bool is_in_reach = plan.peak_live_bytes <= limit;
  const int64_t good_enough = is_in_reach ? limit : plan.peak_live_bytes + plan.peak_live_bytes / 100;
  // An attempt takes time in the square of the slots.
  const auto attempts = std::clamp<size_t>(20'000'000 / (slots.size() * slots.size() + 1), 2, is_in_reach ? 500 : 24);
  plan.arena_bytes = INT64_MAX;
  for (int attempt = 0; attempt < static_cast<int>(attempts); ++attempt) {
    for (Slot& slot : slots) slot.priority = priority_of(slot, attempt);
    const int64_t arena_bytes = place_in_order(slots, plan.arena_bytes);
    if (arena_bytes >= plan.arena_bytes) continue;
    plan.arena_bytes = arena_bytes;
    for (const Slot& slot : slots) {
      for (BufferId id = slot.head; id != kNoBuffer; id = successor[id]) placements[id].offset = slot.offset;
    }
    if (arena_bytes <= good_enough) break;
  }
}

void assign_scratch(Plan& plan, int64_t arena_bytes) {
  plan.scratch.assign(plan.program.ops.size(), {});
  sweep(plan, [&](size_t at, const std::map<int64_t, const Placement*>& alive) {
    const Op& op = plan.program.ops[at];
    if (op.workspace == kNoBuffer) return;
    const Placement& own = plan.placements[op.workspace];
    Plan::Range& scratch = plan.scratch[at];
    scratch = {own.offset, own.bytes};
    if (op.as<ConvolutionOp>() == nullptr || !plan.program.target.optimize) return;

    int64_t end = 0;
    const auto reach = [&](int64_t next) {
      if (next - end > scratch.bytes) scratch = {end, next - end};
    };
    for (const auto& [offset, placement] : alive) {
      if (placement == &own) continue;
      reach(offset);
      end = offset + placement->bytes;
    }
    reach(arena_bytes);
  });
}

}  // namespace cortado
