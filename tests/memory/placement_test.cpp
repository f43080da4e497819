#include "memory/placement.h"

#include <gtest/gtest.h>

#include <stdexcept>

#include "base/random.h"

namespace cortado {
namespace {

// Buffers of random sizes and lifetimes. The ops do nothing.
Plan random_plan(uint64_t seed, int64_t scale) {
  constexpr int kOps = 40, kBuffers = 60;
  const Random random(seed);
  const auto draw = [&](int index, int count) { return static_cast<int>(random.uniform(index) * count) % count; };
  Plan plan;
  plan.program.ops.resize(kOps, {.kind = CustomOp{}});
  for (int id = 0; id < kBuffers; ++id) {
    const int64_t bytes = kAlignment * scale * (1 + draw(3 * id, 64));
    const int first = draw(3 * id + 1, kOps), last = first + draw(3 * id + 2, kOps - first);
    plan.program.add_buffer({Storage::kTemporary, DType::kU8, bytes});
    plan.program.ops[first].outputs.push_back(dense_view(id, {bytes}, row_major(1)));
    plan.placements.push_back({.bytes = bytes, .first = first, .last = last});
  }
  return plan;
}

void stack(Plan& plan) { stack_buffers(plan, CostModel::free_of_batch_size(plan.program, 1 << 20)); }

void expect_tight_and_apart(const Plan& plan) {
  EXPECT_GE(plan.arena_bytes, plan.peak_live_bytes);
  EXPECT_LE(plan.arena_bytes, plan.peak_live_bytes + plan.peak_live_bytes / 8);
  for (const Placement& a : plan.placements) {
    EXPECT_LE(a.offset + a.bytes, plan.arena_bytes);
    for (const Placement& b : plan.placements) {
      const bool coexist = &a != &b && a.first <= b.last && b.first <= a.last;
      EXPECT_FALSE(coexist && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes);
    }
  }
}

TEST(Placement, BuffersThatLiveTogetherShareNoByte) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    Plan placed = random_plan(seed, 1), stacked = placed;
    place_buffers(placed, 0);
    stack(stacked);
    expect_tight_and_apart(placed);
    expect_tight_and_apart(stacked);
  }
}

TEST(Placement, StackingKeepsItsOrderWhenAllBuffersGrow) {
  for (uint64_t seed = 0; seed < 5; ++seed) {
    Plan small = random_plan(seed, 1), large = random_plan(seed, 37);
    stack(small);
    stack(large);
    EXPECT_EQ(large.arena_bytes, 37 * small.arena_bytes);
    EXPECT_EQ(arena_at_share(small, 37), large.arena_bytes);
  }
}

TEST(Placement, AnOverlapIsCaughtBeforeAnythingRuns) {
  Plan plan = random_plan(0, 1);
  place_buffers(plan, 0);
  EXPECT_NO_THROW(assign_scratch(plan, plan.arena_bytes));
  for (Placement& placement : plan.placements) placement.offset /= 2;
  EXPECT_THROW(assign_scratch(plan, plan.arena_bytes), std::logic_error);
}

}  // namespace
}  // namespace cortado
