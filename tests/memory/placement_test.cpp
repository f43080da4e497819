#include "memory/placement.h"

#include <gtest/gtest.h>

#include <span>
#include <stdexcept>

#include "base/random.h"
#include "memory/delayed_reuse.h"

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

// A long-lived buffer of the forward pass makes the peak. Then each op of the backward pass reads the one before.
TEST(Placement, MemoryThatTheBackwardPassFreesRestsWhereThereIsRoom) {
  constexpr int kOps = 12;
  constexpr int64_t kBytes = 1 << 20;
  Plan plan;
  plan.program.target.gpu = true;
  plan.program.ops.resize(kOps, {.kind = CustomOp{}, .stage = Stage::kBackward});
  plan.program.ops[0].stage = Stage::kForward;
  plan.placements.push_back({.bytes = 20 * kBytes, .first = 0, .last = 0});
  for (int at = 1; at + 1 < kOps; ++at) plan.placements.push_back({.bytes = kBytes, .first = at, .last = at + 1});
  const auto shortest_rest = [&] {
    int rest = kOps;
    for (const Placement& a : std::span(plan.placements).subspan(1)) {
      for (const Placement& b : plan.placements) {
        if (a.offset == b.offset && b.first > a.last) rest = std::min(rest, b.first - a.last - 1);
      }
    }
    return rest;
  };
  place_buffers(plan, 0);
  ASSERT_EQ(shortest_rest(), 0);
  delay_reuse(plan);
  EXPECT_GE(shortest_rest(), 4);
  EXPECT_EQ(plan.arena_bytes, 20 * kBytes);
  expect_tight_and_apart(plan);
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
