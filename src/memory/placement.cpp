#include "memory/placement.h"

#include <algorithm>
#include <bit>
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

void find_peak(Plan& plan) {
  const std::vector<int64_t> live = live_bytes(plan.placements, plan.program.ops.size());
  plan.peak_op = static_cast<int>(std::max_element(live.begin(), live.end()) - live.begin());
  plan.peak_live_bytes = live[plan.peak_op];
}

// A plan's slots, and the way back to its placements.
class Slots {
 public:
  explicit Slots(std::vector<Placement>& placements)
      : placements_(placements), successor_(placements.size(), kNoBuffer) {
    for (BufferId id = 0; id < static_cast<BufferId>(placements_.size()); ++id) {
      if (placements_[id].overwrites != kNoBuffer) successor_[placements_[id].overwrites] = id;
    }
  }

  std::vector<Slot> list() const {
    std::vector<Slot> slots;
    for (BufferId id = 0; id < static_cast<BufferId>(placements_.size()); ++id) {
      if (placements_[id].bytes == 0 || placements_[id].overwrites != kNoBuffer) continue;
      BufferId tail = id;
      while (successor_[tail] != kNoBuffer) tail = successor_[tail];
      slots.push_back({0, placements_[id].bytes, placements_[id].first, placements_[tail].last, id});
    }
    return slots;
  }

  void adopt_offsets(const std::vector<Slot>& slots) {
    for (const Slot& slot : slots) {
      for (BufferId id = slot.head; id != kNoBuffer; id = successor_[id]) placements_[id].offset = slot.offset;
    }
  }

 private:
  std::vector<Placement>& placements_;
  std::vector<BufferId> successor_;
};

// Gives the slots their true sizes, and lays each on top of the earlier ones that are alive with it. Returns the size
// of the arena.
int64_t stack_in_order(std::vector<Slot>& slots, const std::vector<Placement>& placements) {
  std::map<int, int64_t> heights = {{0, 0}};  // from which op on
  int64_t arena_bytes = 0;
  for (Slot& slot : slots) {
    const auto split = [&](int at) { return heights.emplace(at, std::prev(heights.upper_bound(at))->second).first; };
    const auto end = split(slot.last + 1), begin = split(slot.first);
    slot.bytes = placements[slot.head].bytes;
    slot.offset = 0;
    for (auto step = begin; step != end; ++step) slot.offset = std::max(slot.offset, step->second);
    heights.erase(std::next(begin), end);
    begin->second = slot.offset + slot.bytes;
    arena_bytes = std::max(arena_bytes, begin->second);
  }
  return arena_bytes;
}

// Places slots of modelled sizes, and returns them from the bottom of the arena up. Those of size 0 are not placed:
// they go below the others if they live long, and else above.
std::vector<Slot> stacking_order(const std::vector<Slot>& slots, int attempt) {
  constexpr int kShortLife = 32;  // ops
  std::vector<Slot> placed, order;
  for (const Slot& slot : slots) (slot.bytes > 0 ? placed : order).push_back(slot);
  for (Slot& slot : placed) slot.priority = priority_of(slot, attempt);
  place_in_order(placed, INT64_MAX);
  std::ranges::stable_sort(placed, {}, &Slot::offset);
  std::ranges::stable_sort(order, {}, [](const Slot& slot) { return slot.first - slot.last; });
  const auto above = std::ranges::find_if(order, [](const Slot& slot) { return slot.last - slot.first < kShortLife; });
  order.insert(above, placed.begin(), placed.end());
  return order;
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
  if (plan.program.ops.empty()) return;
  find_peak(plan);
  Slots all(plan.placements);
  std::vector<Slot> slots = all.list();

  const bool is_in_reach = plan.peak_live_bytes <= limit;
  const int64_t good_enough = is_in_reach ? limit : plan.peak_live_bytes + plan.peak_live_bytes / 200;
  // An attempt takes time in the square of the slots.
  const auto attempts = std::clamp<size_t>(20'000'000 / (slots.size() * slots.size() + 1), 2, 500);
  plan.arena_bytes = INT64_MAX;
  for (int attempt = 0; attempt < static_cast<int>(attempts); ++attempt) {
    for (Slot& slot : slots) slot.priority = priority_of(slot, attempt);
    const int64_t arena_bytes = place_in_order(slots, plan.arena_bytes);
    if (arena_bytes >= plan.arena_bytes) continue;
    plan.arena_bytes = arena_bytes;
    all.adopt_offsets(slots);
    if (arena_bytes <= good_enough) return;
  }

  // Where holes still take a hundredth, the buffers that found none low enough get an earlier turn, again and again.
  const int64_t tolerable = plan.peak_live_bytes + plan.peak_live_bytes / 101;
  for (Slot& slot : slots) slot.priority = priority_of(slot, 0);
  for (size_t round = 0; limit == 0 && round < std::min<size_t>(3 * attempts, 16) && plan.arena_bytes > tolerable;
       ++round) {
    const int64_t arena_bytes = place_in_order(slots, INT64_MAX);
    if (arena_bytes < plan.arena_bytes) all.adopt_offsets(slots);
    plan.arena_bytes = std::min(plan.arena_bytes, arena_bytes);
    for (Slot& slot : slots) slot.priority *= slot.offset + slot.bytes > good_enough ? 2 : 1;
  }
}

void stack_buffers(Plan& plan, const CostModel& model) {
  if (plan.program.ops.empty()) return;
  find_peak(plan);
  Slots all(plan.placements);
  const std::vector<Slot> slots = all.list();
  plan.arena_bytes = INT64_MAX;

  // The largest activation is given each of `scales` as its size. The other buffers take part from `least_other` on.
  const auto try_orders = [&](std::span<const int64_t> scales, int64_t least_other, size_t least_attempts) {
    std::vector<Slot> modelled = slots;
    const auto resize = [&](int64_t scale) {
      size_t placed = 0;
      for (Slot& slot : modelled) {
        const int64_t share = model.bytes(plan.program, slot.head);
        auto other = static_cast<uint64_t>(plan.placements[slot.head].bytes);
        // Some workspaces grow a little with the batch.
        if (plan.program.buffers[slot.head].storage == Storage::kWorkspace) other = std::bit_ceil(other);
        slot.bytes = static_cast<int64_t>(other) >= least_other ? static_cast<int64_t>(other) : 0;
        if (model.is_activation(plan.program, slot.head) && share >= kAlignment)
          slot.bytes = std::max<int64_t>(share * scale / CostModel::kLargestActivation, 1);
        placed += slot.bytes > 0 ? 1 : 0;
      }
      return placed;
    };
    // An attempt takes time in the square of the slots.
    const size_t placed = std::bit_floor(resize(scales[0]));
    const size_t attempts =
        std::clamp<size_t>(16'000'000 / (placed * placed + 1), least_attempts, std::max<size_t>(24, 5 * scales.size()));
    for (size_t attempt = 0; attempt < attempts && plan.arena_bytes > plan.peak_live_bytes; ++attempt) {
      resize(scales[attempt % scales.size()]);
      std::vector<Slot> order = stacking_order(modelled, static_cast<int>(attempt / scales.size()));
      const int64_t arena_bytes = stack_in_order(order, plan.placements);
      if (arena_bytes >= plan.arena_bytes) continue;
      plan.arena_bytes = arena_bytes;
      all.adopt_offsets(order);
    }
  };
  // Activations alone suit large batches. At smaller ones, the other buffers have to go into the gaps.
  constexpr int64_t kKiB = 1024, kMiB = kKiB * kKiB;
  constexpr int64_t kAlone[] = {CostModel::kLargestActivation};
  constexpr int64_t kScales[] = {64 * kMiB, 4 * kMiB,   256 * kMiB, 16 * kMiB, kMiB,       1024 * kMiB, 256 * kKiB,
                                 32 * kMiB, 128 * kMiB, 8 * kMiB,   2 * kMiB,  512 * kKiB, 64 * kKiB,   4 * kKiB};
  try_orders(kAlone, INT64_MAX, 1);
  try_orders(kScales, 16 * kKiB, 0);
  try_orders(kScales, 0, 0);
}

int64_t arena_at_share(const Plan& plan, double share) {
  if (plan.program.ops.empty()) return 0;
  const CostModel model = CostModel::free_of_batch_size(plan.program, CostModel::kLargestActivation);
  std::vector<Placement> placements = plan.placements;
  std::vector<Slot> slots = Slots(placements).list();
  for (Slot& slot : slots) {
    Placement& placement = placements[slot.head];
    slot.offset = placement.offset;
    if (!model.is_activation(plan.program, slot.head)) continue;
    placement.bytes = aligned(static_cast<int64_t>(std::ceil(static_cast<double>(placement.bytes) * share)));
  }
  std::ranges::stable_sort(slots, {}, &Slot::offset);
  return stack_in_order(slots, placements);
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
