// Checks the rewrites and the planner against the reference, in which nothing is fused and every value has its own
// memory. CORTADO_RANDOM_NETS=FIRST-LAST tries other seeds.

#include "random_net.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "random_blocks.h"
#include "support/small_nets.h"

namespace cortado {
namespace {

// The loss, then each parameter's gradient or a statistic's new value.
struct Outcome {
  float loss = 0;
  std::map<int, std::vector<float>> gradients, statistics;
  int64_t bytes = 0;
};

Outcome train_step(const Net& net, const TestDevice& device, const Target& target, int64_t budget = 0) {
  NetProbe probe(net, *device.backend,
                 {.target = target, .budget_bytes = budget, .trace = {.gradients = TraceOptions::Gradients::kLearning}},
                 {});
  // The second run finds the arena as the first left it.
  probe.run();
  NetProbe::Result result = probe.run();
  Outcome outcome{result.loss, std::move(result.param_gradients), {}, probe.allocated_bytes()};
  for (int i = 0; i < static_cast<int>(net.params().size()); ++i) {
    if (net.params()[i].statistic) outcome.statistics[i] = probe.read_param(i);
  }
  return outcome;
}

double length(const std::vector<float>& a, const std::vector<float>& b = {}) {
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) total += std::pow(a[i] - (b.empty() ? 0 : b.at(i)), 2);
  return std::sqrt(total);
}

// A tensor that should be zero, like the gradient of a bias before a BatchNorm, is judged by the largest of its kind.
void expect_close(const Net& net, const std::map<int, std::vector<float>>& actual,
                  const std::map<int, std::vector<float>>& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  double largest = 0;
  for (const auto& entry : expected) largest = std::max(largest, length(entry.second));
  for (const auto& entry : expected) {
    EXPECT_LE(length(actual.at(entry.first), entry.second), tolerance * std::max(length(entry.second), largest / 10))
        << net.params()[entry.first].key;
  }
}

void expect_close(const Net& net, const Outcome& actual, const Outcome& expected, double tolerance) {
  EXPECT_NEAR(actual.loss, expected.loss, tolerance * std::abs(expected.loss));
  expect_close(net, actual.gradients, expected.gradients, tolerance);
  expect_close(net, actual.statistics, expected.statistics, tolerance);
}

using Comparison =
    std::function<void(const Net& net, const TestDevice& device, const Outcome& reference, uint64_t seed)>;

// The first `count` seeds, and `more` that reach something rare.
std::vector<uint64_t> seeds(uint64_t count, std::vector<uint64_t> more = {}) {
  uint64_t first = 0, last = count - 1;
  if (const char* range = std::getenv("CORTADO_RANDOM_NETS")) {
    const std::string text = range;
    first = std::stoull(text);
    last = std::stoull(text.substr(text.find('-') + 1));
    more.clear();
  }
  for (uint64_t seed = first; seed <= last; ++seed) more.push_back(seed);
  return more;
}

void for_random_nets(const std::vector<uint64_t>& seeds, bool smooth, const Comparison& compare,
                     std::string (*write_net)(uint64_t, bool) = random_net) {
  for (const uint64_t seed : seeds) {
    const std::string text = write_net(seed, smooth);
    const auto net = net_from(text, {.seed = seed});
    // Every device is held to the CPU's reference.
    const Outcome reference = train_step(*net, test_devices()[0], {.optimize = false});
    ASSERT_TRUE(std::isfinite(reference.loss)) << text;
    for (const TestDevice& device : test_devices()) {
      SCOPED_TRACE(fmt::format("seed {} on the {}{}", seed, device.name, seeds.size() == 1 ? ":\n" + text : ""));
      EXPECT_NO_THROW(compare(*net, device, reference, seed));
    }
  }
}

constexpr double kFloatTolerance = 2e-4;

TEST(RandomNets, OptimizedMatchesTheReference) {
  for_random_nets(seeds(60), /*smooth=*/false,
                  [](const Net& net, const TestDevice& device, const Outcome& reference, uint64_t) {
                    const Outcome optimized = train_step(net, device, device.target);
                    expect_close(net, optimized, reference, kFloatTolerance);
                  });
}

// Fusions and layouts follow the target and not the backend, so the CPU can check those of a GPU.
TEST(RandomNets, ProgramsForAGpuMatchTheReferenceOnTheCpu) {
  for_random_nets(seeds(30), /*smooth=*/false,
                  [](const Net& net, const TestDevice& device, const Outcome& reference, uint64_t) {
                    if (!device.target.gpu)
                      expect_close(net, train_step(net, device, {.gpu = true}), reference, kFloatTolerance);
                  });
}

TEST(RandomNets, ABudgetChangesNoResult) {
  int shrunk = 0;
  // Four that remake only a part of a concatenation, and one that recomputing makes no smaller.
  for_random_nets(seeds(40, {186, 204, 315, 410, 274}), /*smooth=*/false,
                  [&](const Net& net, const TestDevice& device, const Outcome& reference, uint64_t seed) {
                    const int64_t free = train_step(net, device, device.target).bytes;
                    const auto budget =
                        static_cast<int64_t>(static_cast<double>(free) * (0.4 + 0.6 * Random(seed).uniform(0)));
                    const Outcome tight = train_step(net, device, device.target, budget);
                    expect_close(net, tight, reference, kFloatTolerance);
                    EXPECT_LE(tight.bytes, free);
                    shrunk += tight.bytes < free ? 1 : 0;
                  });
  EXPECT_GT(shrunk, 0);
}

TEST(RandomNets, Bfloat16StaysNearTheReference) {
  // It has 8 bits, so each stored value is off by up to 0.4%.
  constexpr double kTolerance = 0.1;
  for_random_nets(
      seeds(30), /*smooth=*/true, [&](const Net& net, const TestDevice& device, const Outcome& reference, uint64_t) {
        expect_close(net, train_step(net, device, {.gpu = device.target.gpu, .precision = Precision::kBf16}), reference,
                     kTolerance);
      });
}

TEST(RandomNets, WithAttentionAndBroadcastingMatchTheReference) {
  for_random_nets(
      seeds(12), /*smooth=*/true,
      [](const Net& net, const TestDevice& device, const Outcome& reference, uint64_t) {
        const Outcome optimized = train_step(net, device, device.target);
        expect_close(net, optimized, reference, kFloatTolerance);
        expect_close(net, train_step(net, device, device.target, optimized.bytes * 2 / 3), reference, kFloatTolerance);
        expect_close(
            net,
            train_step(net, device, {.gpu = device.target.gpu, .precision = Precision::kBf16, .always_fuse = true}),
            reference, 0.1);
        if (device.target.gpu) return;
        expect_close(net, train_step(net, device, {.gpu = true, .precision = Precision::kTf32, .always_fuse = true}),
                     reference, kFloatTolerance);
      },
      random_broadcasting_net);
}

// The CPU computes tf32 in float, so it holds the algebra of the fusions to the tight tolerance.
void expect_exact_fusions(const Net& net, const TestDevice& device, const Outcome& reference, uint64_t seed) {
  if (device.target.gpu) return;
  const Target target{.gpu = seed % 2 == 0, .precision = Precision::kTf32, .always_fuse = true};
  const Outcome fused = train_step(net, device, target);
  expect_close(net, fused, reference, kFloatTolerance);
  expect_close(net, train_step(net, device, target, fused.bytes * 3 / 4), reference, kFloatTolerance);
}

TEST(RandomBlocks, FusionsMatchTheReferenceOnTheCpu) {
  for_random_nets(seeds(40), /*smooth=*/false, expect_exact_fusions, random_blocks);
}

TEST(RandomBlocks, PoolingFirstAndSubsamplingMatchTheReferenceOnTheCpu) {
  for_random_nets(seeds(40), /*smooth=*/false, expect_exact_fusions, random_shrinking_blocks);
}

TEST(RandomBlocks, FusionsStayNearTheReferenceInTf32AndBfloat16) {
  for_random_nets(
      seeds(12), /*smooth=*/true,
      [](const Net& net, const TestDevice& device, const Outcome& reference, uint64_t) {
        // Timing would often choose the unfused ops for such small tensors.
        device.backend->adopt_choices(device.backend->choices() + "* fused 0\n");
        for (const auto& [precision, tolerance] :
             {std::pair(Precision::kTf32, 0.01), std::pair(Precision::kBf16, 0.1)}) {
          const Target target{.gpu = device.target.gpu, .precision = precision, .always_fuse = true};
          expect_close(net, train_step(net, device, target), reference, tolerance);
        }
      },
      random_blocks);
}

}  // namespace
}  // namespace cortado
