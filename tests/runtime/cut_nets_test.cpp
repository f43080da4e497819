// Holds random nets that identity HostLayers cut to the same nets uncut, on every device.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "host_layers.h"
#include "rewrites/random_net.h"
#include "support/small_nets.h"

namespace cortado {
namespace {

using Tensors = std::map<std::string, std::vector<float>>;

struct Outcome {
  float loss = 0;
  Tensors outputs, gradients, statistics;
  int64_t bytes = 0;
};

// With an identity in place on the first top of each of these layers.
std::string cut_after(const std::string& text, const Net& net, const std::set<int>& layers) {
  std::istringstream lines(text);
  std::string result, line;
  for (int layer = 0; std::getline(lines, line); ++layer) {
    result += line + "\n";
    if (!layers.contains(layer)) continue;
    result += in_place("HostIdentity", net.blobs()[net.layers()[layer].tops[0]].name, fmt::format("cut{}", layer));
  }
  return result;
}

Outcome train_step(const Net& net, const TestDevice& device, const Target& target, int64_t budget = 0) {
  ProbeOptions options{target, budget, {.gradients = TraceOptions::Gradients::kAll}};
  for (const NetOutput& output : net.outputs()) options.blobs.push_back(output.blob);
  options.blob_gradients = {0};
  NetProbe probe(net, *device.backend, options, {});
  probe.run();  // the second run finds the arena as the first left it
  NetProbe::Result result = probe.run();
  Outcome outcome{.loss = result.loss, .bytes = probe.allocated_bytes()};
  for (const auto& [blob, values] : result.blobs) outcome.outputs[net.blobs()[blob].name] = values;
  outcome.gradients["input"] = result.blob_gradients.at(0);
  for (int i = 0; i < std::ssize(net.params()); ++i) {
    if (net.params()[i].statistic) outcome.statistics[net.params()[i].key] = probe.read_param(i);
    if (result.param_gradients.contains(i)) outcome.gradients[net.params()[i].key] = result.param_gradients[i];
  }
  return outcome;
}

double distance(const std::vector<float>& a, const std::vector<float>& b) {
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) total = std::hypot(total, a[i] - (b.empty() ? 0 : b.at(i)));
  return total;
}

// A tensor that should be zero, like the gradient of a bias before a BatchNorm, is judged by the largest of its kind.
void expect_close(const Tensors& actual, const Tensors& expected, double tolerance) {
  double largest = 0;
  for (const auto& entry : expected) largest = std::max(largest, distance(entry.second, {}));
  for (const auto& [name, values] : expected) {
    ASSERT_TRUE(actual.contains(name)) << name;
    EXPECT_LE(distance(actual.at(name), values), tolerance * std::max(distance(values, {}), largest / 10)) << name;
  }
  // A call gives zeros for a gradient that the wiring allows but no layer computes.
  for (const auto& [name, values] : actual) EXPECT_TRUE(expected.contains(name) || distance(values, {}) == 0) << name;
}

void expect_close(const Outcome& actual, const Outcome& expected, double tolerance) {
  EXPECT_NEAR(actual.loss, expected.loss, tolerance * std::abs(expected.loss));
  expect_close(actual.outputs, expected.outputs, tolerance);
  expect_close(actual.gradients, expected.gradients, tolerance);
  expect_close(actual.statistics, expected.statistics, tolerance);
}

constexpr double kFloatTolerance = 2e-4;

struct RandomNet {
  RandomNet(uint64_t net_seed, bool smooth)
      : seed(net_seed),
        text(random_net(seed, smooth)),
        uncut(net_from(text, {.seed = seed})),
        reference(train_step(*uncut, test_devices()[0], {.optimize = false})) {
    fresh_host_log();
  }

  int layers() const { return static_cast<int>(uncut->layers().size()); }
  std::unique_ptr<Net> cut(const std::set<int>& after) const {
    return net_from(cut_after(text, *uncut, after), {.seed = seed});
  }
  std::set<int> some_layers(int count) const {
    std::set<int> chosen;
    for (int i = 0; i < count; ++i) chosen.insert(static_cast<int>(Random(seed).fork("cuts").below(i, layers())));
    return chosen;
  }

  uint64_t seed;
  std::string text;
  std::unique_ptr<Net> uncut;
  Outcome reference;
};

TEST(CutNets, MatchAtEveryLayer) {
  for (const uint64_t seed : {1, 2}) {
    const RandomNet net(seed, /*smooth=*/false);
    for (int layer = 0; layer < net.layers(); ++layer) {
      for (const TestDevice& device : test_devices()) {
        SCOPED_TRACE(fmt::format("seed {} on the {}, cut after layer {}", seed, device.name, layer));
        const HostLog& log = fresh_host_log();
        expect_close(train_step(*net.cut({layer}), device, device.target), net.reference, kFloatTolerance);
        EXPECT_EQ(log.count("forward"), 2);
      }
    }
  }
}

TEST(CutNets, MatchWithSeveralCuts) {
  for (uint64_t seed = 3; seed < 13; ++seed) {
    const RandomNet net(seed, /*smooth=*/false);
    const auto cut = net.cut(net.some_layers(4));
    for (const TestDevice& device : test_devices()) {
      SCOPED_TRACE(fmt::format("seed {} on the {}", seed, device.name));
      // The CPU can also run what is compiled for a GPU.
      const Target target{.gpu = device.target.gpu || seed % 2 == 0, .optimize = seed % 5 != 0};
      expect_close(train_step(*cut, device, target), net.reference, kFloatTolerance);
    }
  }
}

TEST(CutNets, MatchUnderABudget) {
  int shrunk = 0;
  for (uint64_t seed = 13; seed < 19; ++seed) {
    const RandomNet net(seed, /*smooth=*/false);
    const auto cut = net.cut(net.some_layers(2));
    for (const TestDevice& device : test_devices()) {
      SCOPED_TRACE(fmt::format("seed {} on the {}", seed, device.name));
      const int64_t free = train_step(*cut, device, device.target).bytes;
      const HostLog& log = fresh_host_log();
      const Outcome tight = train_step(*cut, device, device.target, free * 7 / 10);
      expect_close(tight, net.reference, kFloatTolerance);
      EXPECT_EQ(log.count("forward"), 2 * std::ssize(net.some_layers(2)));
      EXPECT_LE(tight.bytes, free);
      shrunk += tight.bytes < free ? 1 : 0;
    }
  }
  EXPECT_GT(shrunk, 0);
}

TEST(CutNets, StayNearInBfloat16) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    const RandomNet net(seed, /*smooth=*/true);
    const auto cut = net.cut(net.some_layers(2));
    for (const TestDevice& device : test_devices()) {
      SCOPED_TRACE(fmt::format("seed {} on the {}", seed, device.name));
      expect_close(train_step(*cut, device, {.gpu = device.target.gpu, .precision = Precision::kBf16}), net.reference,
                   0.1);
    }
  }
}

}  // namespace
}  // namespace cortado
