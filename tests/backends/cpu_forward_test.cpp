#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "backends/cpu/parallel.h"
#include "base/random.h"
#include "ir/builder.h"
#include "runtime/engine.h"

// The CPU's own forward kernels, on weights in Caffe's order and with the ends that blocks of real nets have.
namespace cortado {
namespace {

struct Block {
  Shape x, weights;
  ConvolutionGeometry geometry;
  bool has_residual, has_nan;
  int64_t activation;  // none, ReLU, a clip, a swish, a swish with two readers, or one whose input has another
};

Block random_block(uint64_t seed) {
  uint64_t draws = 0;
  const auto pick = [&](const std::vector<int64_t>& choices) {
    return choices[Random(seed).below(draws++, choices.size())];
  };
  const int64_t groups = pick({1, 1, 1, 1, 2, 3, 16, 23, 58, 250});
  const int64_t depth = groups > 3 ? 1 : pick({1, 3, 16, 21, 37, 70, 300});
  const int64_t filters = groups > 3 ? 1 : pick({4, 7, 16, 24, 58, 64, 100, 144});
  const int64_t side = depth > 100 ? 1 : groups > 3 ? pick({3, 3, 5, 7}) : pick({1, 1, 2, 3, 3, 3, 5, 8});
  const int64_t stride = pick({1, 1, 2}), pad = pick({0, side / 2, side / 2, side}), dilation = pick({1, 1, 1, 2});
  const int64_t least = std::max<int64_t>(dilation * (side - 1) + 1 - 2 * pad, 1);
  const int64_t most_more = depth * filters * side * side < 2000 ? 33 : 12;
  const int64_t activation = pick({0, 1, 2, 3, 4, 5});
  return {{pick({1, 1, 3}), groups * depth, least + pick({0, 2, 6, most_more}), least + pick({1, 5, 7, most_more})},
          {groups * filters, depth, side, side},
          {{stride, stride}, {pad, pad}, {dilation, dilation}, groups},
          activation < 3 && pick({0, 1}) == 1,
          pick({0, 0, 1}) == 1,
          activation};
}

struct Outcome {
  std::vector<float> y;
  std::string kernel;  // the convolution's
  bool is_followed_by_map = false, has_swish = false;
};

Outcome run(const Block& block, bool optimize, int threads) {
  const cpu::ThreadLimit limit(threads);
  Builder builder("block", {.optimize = optimize});
  std::vector<std::pair<std::string, int64_t>> states;
  const auto state = [&](const char* name, const Shape& shape) {
    states.emplace_back(name, shape.count());
    return builder.state(name, shape, StateRole::kWeights);
  };
  // A pooling of single pixels stands for a neighbour in the net, since no Map can merge with it.
  const auto settled = [](Value image) {
    const auto height = static_cast<int>(image.shape()[2]), width = static_cast<int>(image.shape()[3]);
    return average_pool(image, {1, 1, 1, 1, 0, 0, height, width});
  };
  const Value x = state("x", block.x), weights = state("weights", block.weights);
  const Shape shape = convolution(x, weights * 2, block.geometry).shape();
  const Value residual = settled(state("residual", shape));
  Value y = convolution(x, weights, block.geometry) + along(state("bias", {shape[1]}), 1, 4);
  if (block.has_residual) y = residual + y;
  y = block.activation == 1 ? relu(y) : block.activation == 2 ? maximum(minimum(y, 0.75), -0.25) : y;
  if (block.activation >= 3) {
    const Value swish = y * sigmoid(y);
    y = block.activation == 3 ? swish : block.activation == 4 ? swish * sigmoid(mean(swish, {2, 3})) : swish + y;
  }
  builder.output("y", settled(y));

  const auto backend = make_cpu_backend();
  Engine engine(*backend, plan_job({std::move(builder).finish()}));
  for (const auto& [name, count] : states) {
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i) {
      values[i] = static_cast<float>(Random(name.size()).below(i, 2001)) / 1000 - 1;
    }
    if (block.has_nan && name == "bias") values.back() = NAN;
    engine.write_state(name, values);
  }
  const std::vector<Op>& ops = engine.plan(0).program.ops;
  const auto at = std::ranges::find_if(ops, [](const Op& op) { return op.as<ConvolutionOp>() != nullptr; });
  return {engine.run(0, {}).get().at("y"), engine.profile(0, {}, 0)[at - ops.begin()].kernel,
          std::next(at)->as<MapOp>() != nullptr, at->as<ConvolutionOp>()->swish};
}

TEST(CpuForward, RandomBlocksAreFusedAndMatchOneDnn) {
  std::set<std::string> kernels;
  for (uint64_t seed = 0; seed < 240; ++seed) {
    const Block block = random_block(seed);
    const Outcome wanted = run(block, false, 1), got = run(block, true, 1);
    SCOPED_TRACE(fmt::format("seed {}: {} * {}, {}", seed, block.x.to_string(), block.weights.to_string(), got.kernel));
    kernels.insert(got.kernel);
    EXPECT_EQ(got.is_followed_by_map, block.activation > 3);
    EXPECT_EQ(got.has_swish, block.activation == 3 || block.activation == 4);
    const auto terms = static_cast<double>(block.weights.count(1, 4));
    const double tolerance = 1e-5 * (std::sqrt(terms) + 1);
    EXPECT_TRUE(std::ranges::equal(got.y, wanted.y, [&](float a, float b) {
      return std::isnan(b) ? std::isnan(a) : std::abs(a - b) <= tolerance;
    }));
    if (got.kernel != "direct" && got.kernel != "depthwise") continue;
    const Outcome shared = run(block, true, 2 + static_cast<int>(seed % 4));
    EXPECT_EQ(std::memcmp(shared.y.data(), got.y.data(), got.y.size() * sizeof(float)), 0);
  }
  for (const char* kernel : {"direct", "depthwise", "Winograd"}) EXPECT_TRUE(kernels.contains(kernel)) << kernel;
}

}  // namespace
}  // namespace cortado
