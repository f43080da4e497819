#include <gtest/gtest.h>

#include <set>

#include "backends/cuda/hazards.h"
#include "backends/cuda/hopper/fused_convolution.h"
#include "backends/cuda/hopper/product.h"
#include "backends/cuda/map_bundle.h"
#include "cuda/hopper_compiling.h"
#include "ir/builder.h"
#include "ir/fusion.h"

// What can be checked of the CUDA module without a GPU. The op table checks its numbers where there is one.
namespace cortado::cuda {
namespace {

// A plan at addresses that are never followed.
struct PlacedProgram {
  Plan plan;
  BoundPlan bound;

  explicit PlacedProgram(Builder& builder) : plan(plan_program(std::move(builder).finish())) {
    bound.plan = &plan;
    bound.arena = reinterpret_cast<std::byte*>(uintptr_t{1} << 40);  // NOLINT(performance-no-int-to-ptr)
    std::byte* state = bound.arena + plan.arena_bytes;
    for (size_t id = 0; id < plan.placements.size(); ++id) {
      const Buffer& buffer = plan.program.buffers[id];
      bound.addresses.push_back(buffer.in_arena() ? bound.arena + plan.placements[id].offset : state);
      if (!buffer.in_arena()) state += aligned(buffer.bytes());
    }
  }
};

std::set<std::string> kernel_texts(const Shape& shape, DType dtype) {
  Builder builder("test", {.gpu = true});
  const Value x = builder.input("x", {shape, dtype, true});
  const Value key = builder.input("key", {{2}});
  const Moments m = moments(x, {0, 2, 3});
  const Value y = relu((x - m.mean) * rsqrt(m.variance + 1e-5)) * builder.gaussian(key, 1, shape);
  builder.output("y", max_pool(y, {2, 2, 2, 2, 0, 0, 4, 4}).taps);
  builder.output("best", max(y, {1}) + sum(gather(x, 1, iota(x, shape, 3)), {1}));

  const PlacedProgram placed(builder);
  std::set<std::string> texts;
  for (const Op& op : placed.plan.program.ops) {
    if (op.as<MapOp>() != nullptr) texts.insert(GeneratedMap(placed.bound, op).source.text);
  }
  return texts;
}

TEST(MapSource, CompilesForOldAndNewCards) {
  const struct {
    const char* why;
    Shape shape;
    DType dtype;
    int architecture;
  } cases[] = {
      {"vectors of bf16 on Hopper", {16, 64, 8, 8}, DType::kBF16, 90},
      {"vectors of f16 on Turing", {16, 64, 8, 8}, DType::kF16, 75},
      {"an odd number of channels", {16, 33, 8, 8}, DType::kU8, 80},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    for (const std::string& text : kernel_texts(c.shape, c.dtype)) {
      EXPECT_FALSE(compile_kernels(text, c.architecture).empty());
    }
  }
}

TEST(MapSource, IsTheSameForAnotherBatchSize) {
  EXPECT_EQ(kernel_texts({160, 64, 8, 8}, DType::kF32), kernel_texts({230, 64, 8, 8}, DType::kF32));
}

TEST(Epilogues, CompileForHopper) {
  for (const auto& [precision, filter] : {std::pair(Precision::kTf32, 1), std::pair(Precision::kBf16, 1),
                                          std::pair(Precision::kTf32, 3), std::pair(Precision::kBf16, 3)}) {
    Builder builder("test", {.gpu = true, .precision = precision});
    const DType type = builder.target().activation_type();
    const Shape wide{32, 256, 28, 28};
    const auto image = [&](const char* name, const Shape& shape) { return builder.input(name, {shape, type, true}); };
    const Value dx = convolution_data_gradient(image("dy", wide.with(1, 64)), image("w", {64, 256, filter, filter}),
                                               wide, {{1, 1}, {filter / 2, filter / 2}, {1, 1}});
    const Value g = relu_gradient(image("y", wide), dx + image("more", wide));
    builder.output("sum", sum(g, {0, 2, 3}));
    builder.output("variance", moments(g, {0, 2, 3}).variance);
    builder.output("g", exact(g));

    const PlacedProgram placed(builder);
    const std::vector<Op>& ops = placed.plan.program.ops;
    const auto first = std::ranges::find(ops, Fused::kWithNext, &Op::fused);
    ASSERT_NE(first, ops.end());
    const std::span<const Op> fusion = fusion_at(placed.plan.program, first - ops.begin());
    const std::string text = filter == 1 ? hopper::FusedProduct(placed.bound, fusion).text()
                                         : hopper::fused_convolution(placed.bound, fusion, 132)->text();
    ASSERT_FALSE(text.empty());
    expect_compiles_for_hopper(text);
  }
}

TEST(Prologues, CompileForHopper) {
  for (const Precision precision : {Precision::kTf32, Precision::kBf16}) {
    Builder builder("test", {.gpu = true, .precision = precision});
    const DType type = builder.target().activation_type();
    const Value x = builder.input("x", {{32, 256, 28, 28}, type, true}),
                w = builder.input("w", {{128, 256, 1, 1}, type, true});
    const Moments m = moments(x, {0, 2, 3});
    const Value y = convolution(minimum(relu((x - m.mean) * rsqrt(m.variance + 1e-5)), 6), w, {{1, 1}, {0, 0}, {1, 1}});
    const Value variance = moments(y, {0, 2, 3}).variance;
    builder.output("later", x * sum(variance, {1}));

    const PlacedProgram placed(builder);
    const std::vector<Op>& ops = placed.plan.program.ops;
    const auto first = std::ranges::find(ops, Fused::kWithNext, &Op::fused);
    ASSERT_NE(first, ops.end());
    ASSERT_NE(first->as<MapOp>(), nullptr);
    const hopper::FusedProduct product(placed.bound, fusion_at(placed.plan.program, first - ops.begin()));
    ASSERT_FALSE(product.text().empty());
    expect_compiles_for_hopper(product.text());
  }
}

// Five layers' weights are converted in one launch, although each conversion was written down before its product.
TEST(MapBundle, TakesTheConversionsOfWeightsAndCompiles) {
  Builder builder("test", {.gpu = true, .precision = Precision::kBf16});
  Value x = builder.input("x", {{4096, 8}, DType::kBF16});
  for (const int64_t outputs : {9, 16, 24, 33, 2048}) {
    x = matmul(x, builder.state(std::to_string(outputs), {x.shape()[1], outputs}, StateRole{}));
  }
  builder.output("y", x);
  const PlacedProgram placed(builder);
  std::map<size_t, GeneratedMap> maps;
  for (size_t at = 0; const Op& op : placed.plan.program.ops) {
    if (op.as<MapOp>() != nullptr) maps.try_emplace(at, placed.bound, op);
    ++at;
  }

  const std::map<size_t, MapBundle> bundles = MapBundle::take_from(maps, placed.bound);
  ASSERT_EQ(bundles.size(), 1);
  EXPECT_EQ(bundles.at(0).size(), 5);
  EXPECT_FALSE(maps.contains(0));
  for (const int architecture : {75, 90}) EXPECT_FALSE(compile_kernels(bundles.at(0).text(), architecture).empty());
}

TEST(Hazards, WhatABundleWritesIsAwaitedFromItsFirstLaunch) {
  Builder builder("test", {.gpu = true});
  const Value x = builder.input("x", {{8, 8}}), y = builder.input("y", {{8, 8}});
  const Value first = matmul(x, x), second = matmul(y, y);
  builder.output("joined", matmul(matmul(second, y), first));
  const PlacedProgram placed(builder);

  std::vector<Launch> launches(placed.plan.program.ops.size());
  launches[1] = Launch::joined();
  EXPECT_EQ(find_waits(placed.bound, launches)[2], std::vector{0});
}

TEST(Hazards, BranchesWaitForTheirSourceAndNotForEachOther) {
  Builder builder("test", {.gpu = true});
  const Value x = builder.input("x", {{8, 8}});
  const Value source = matmul(x, x);
  builder.output("joined", matmul(matmul(source, x), matmul(x, source)));
  const PlacedProgram placed(builder);

  const std::vector<std::vector<int>> expected{{}, {0}, {0}, {2, 1}, {3}};
  EXPECT_EQ(find_waits(placed.bound, std::vector<Launch>(placed.plan.program.ops.size())), expected);
}

}  // namespace
}  // namespace cortado::cuda
