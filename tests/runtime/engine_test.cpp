#include "runtime/engine.h"

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "support/error_text.h"
#include "support/small_nets.h"

namespace cortado {
namespace {

using testing::is_refused;
using Floats = std::vector<float>;

Inputs given(const Floats& x) { return {{"x", std::as_bytes(std::span(x))}}; }

// Adds the sum of x to the state "total", and outputs what that was before.
Program summing(int64_t length, const Target& target) {
  Builder builder("sum", target);
  const Value total = builder.state("total", {}, StateRole::kOther);
  builder.output("before", total);
  builder.store("total", total + sum(builder.input("x", {Shape{length}})), StateRole::kOther);
  return std::move(builder).finish();
}

// y = call(2 x) + x.
Program calling(const Target& target) {
  Builder builder("call", target);
  const Value x = builder.input("x", {Shape{3}});
  builder.output("y", builder.emit(CallOp{}, "", {x * 2}, {{Shape{3}, DType::kF32, row_major(1)}})[0] + x);
  return std::move(builder).finish();
}

TEST(Engine, KeepsStateAsItsArenaGrows) {
  for (const TestDevice& device : test_devices()) {
    const JobPlan plan = plan_job({summing(2, device.target)});
    Engine engine(*device.backend, plan);
    EXPECT_EQ(engine.allocated_bytes(), plan.total_bytes());
    engine.run(0, given({1, 2}));
    const int larger = engine.add(summing(100'000, device.target));
    EXPECT_GT(engine.allocated_bytes(), plan.total_bytes());
    EXPECT_EQ(engine.run(larger, given(Floats(100'000, 1))).get().at("before"), Floats{3});
    engine.remove(larger);
    EXPECT_EQ(engine.run(0, given({4, 0})).get().at("before"), Floats{100'003});
    EXPECT_EQ(engine.read_state("total"), Floats{100'007});
  }
}

TEST(Engine, HoldsLaterProgramsAndStateToItsBudget) {
  Engine engine(*test_devices()[0].backend, plan_job({summing(2, {})}), 10'000);
  EXPECT_TRUE(is_refused([&] { engine.add(summing(5'000, {})); }, {"the budget is"}));
  EXPECT_TRUE(is_refused([&] { engine.reserve_state("blob", 5'000); }, {"the budget is"}));
  const std::byte* memory = engine.reserve_state("blob", 1'000);
  EXPECT_EQ(engine.reserve_state("blob", 10), memory);
  EXPECT_LE(engine.allocated_bytes(), 10'000);
  EXPECT_EQ(engine.run(0, given({1, 2})).get().at("before"), Floats{0});
}

TEST(Engine, StopsAtACallAndGoesOn) {
  for (const TestDevice& device : test_devices()) {
    Engine engine(*device.backend, plan_job({calling(device.target), summing(3, device.target)}));
    const Floats x = {1, 2, 3};
    const CallHandler reverse = [&] {
      Floats values(3);
      engine.read_call_input(0, 0, values);
      engine.write_call_output(0, 0, Floats(values.rbegin(), values.rend()));
    };
    EXPECT_TRUE(is_refused([&] { engine.run(0, given(x), [&] { engine.run(1, given(x)); }); }, {"from within"}));
    for (int time = 0; time < 3; ++time) EXPECT_EQ(engine.run(0, given(x), reverse).get().at("y"), (Floats{7, 6, 5}));
    EXPECT_EQ(engine.profile(0, given(x), 2, reverse).size(), engine.plan(0).program.ops.size());
  }
}

}  // namespace
}  // namespace cortado
