#include "job/blob_store.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "host_layers.h"
#include "ir/builder.h"
#include "job/probing.h"
#include "rewrites/random_net.h"
#include "support/error_text.h"
#include "support/small_nets.h"

namespace cortado {
namespace {

using testing::is_refused;
using Floats = std::vector<float>;
constexpr auto kAll = TraceOptions::Gradients::kAll;

Floats floats(std::span<const float> values) { return {values.begin(), values.end()}; }

struct Stored {
  Stored(const std::string& text, const TestDevice& device, uint64_t seed = 0)
      : runner(net_from(text, {.seed = seed, .feed_inputs = true}), device.target), store(runner) {
    runner.add_pass("weights", [](const Net& net, Builder& builder, const FeedSpecs& /*specs*/) {
      for (const Parameter& param : net.params()) builder.state(param.key, param.shape, StateRole::kWeights);
      return Trace{};
    });
    engine = start_alone(runner, *device.backend);
  }

  int blob(const std::string& name) const { return runner.net().find_blob(name); }
  int layer(const std::string& name) const { return runner.net().find_layer(name); }
  Floats data(const std::string& name) { return floats(store.read_data(store.latest_data(blob(name))).as<float>()); }
  Floats diff(const std::string& name) { return floats(store.read_diff(store.latest_diff(blob(name))).as<float>()); }
  void set_data(const std::string& name, const Floats& values) {
    store.write_data(store.latest_data(blob(name)), {std::ssize(values)}, values);
  }
  void set_diff(const std::string& name, const Floats& values) {
    store.write_diff(store.latest_diff(blob(name)), {std::ssize(values)}, values);
  }

  NetRunner runner;
  BlobStore store;
  std::unique_ptr<Engine> engine;
};

double distance(const Floats& a, const Floats& b) {
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) total = std::hypot(total, a[i] - (b.empty() ? 0 : b.at(i)));
  return total;
}

TEST(BlobStore, RangesOfARandomNetAddUpToOnePass) {
  for (uint64_t seed = 0; seed < 8; ++seed) {
    fresh_host_log();
    std::string text = random_net(seed, /*smooth=*/false);
    // Random layers would draw anew in each range, as they do in Caffe.
    for (size_t at = 0; (at = text.find("ratio: 0.3")) != std::string::npos;) text.replace(at, 10, "ratio: 0");
    const auto whole = net_from(text, {.seed = seed});
    const int layers = static_cast<int>(whole->layers().size());
    std::vector<int> all(whole->blobs().size());
    for (int blob = 0; blob < std::ssize(all); ++blob) all[blob] = blob;
    const NetProbe::Result expected =
        NetProbe(*whole, *test_devices()[0].backend,
                 {.target = {.optimize = false}, .trace = {kAll}, .blobs = all, .blob_gradients = {0}}, {})
            .run();
    double largest = 0;
    for (const auto& entry : expected.param_gradients) largest = std::max(largest, distance(entry.second, {}));

    for (const TestDevice& device : test_devices()) {
      SCOPED_TRACE(fmt::format("seed {} on the {}", seed, device.name));
      Stored net(text, device, seed);
      net.store.keep_all();
      std::set<int> held;
      for (const NetLayer& layer : whole->layers()) {
        if (!layer.bottoms.empty() || layer.tops[0] == 0) continue;
        net.store.write_data(layer.tops[0], expected.blob_shapes[layer.tops[0]], expected.blobs.at(layer.tops[0]));
        held.insert(layer.tops[0]);
      }
      const auto somewhere = [&](int draw) { return 1 + static_cast<int>(Random(seed).below(draw, layers - 1)); };
      const int forward_cut = somewhere(0), backward_cut = somewhere(1);
      const float loss =
          net.store.forward({0, forward_cut - 1, held}) + net.store.forward({forward_cut, layers - 1, held});
      EXPECT_NEAR(loss, expected.loss, 2e-4 * expected.loss);
      net.store.backward({backward_cut, layers - 1, kAll});
      net.store.backward({0, backward_cut - 1, kAll});
      const Floats& of_input = expected.blob_gradients.at(0);
      EXPECT_LE(distance(floats(net.store.read_diff(0).as<float>()), of_input), 2e-4 * distance(of_input, {}));
      for (const auto& [param, gradient] : expected.param_gradients) {
        EXPECT_LE(distance(net.store.read_param_diff(param), gradient),
                  2e-4 * std::max(distance(gradient, {}), largest / 10))
            << whole->params()[param].key;
      }
    }
  }
}

// h = relu(2 x), y = 3 h.
std::string chain(const std::string& middle = "") {
  return R"(force_backward: true
      layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: 2 } } }
      layer { name: 'scale' type: 'Scale' bottom: 'x' top: 'h' scale_param { num_axes: 0 axis: 0 filler { value: 2 } } }
      layer { name: 'relu' type: 'ReLU' bottom: 'h' top: 'h' })" +
         middle + "layer { name: 'out' type: 'Power' bottom: 'h' top: 'y' power_param { scale: 3 } }";
}

TEST(BlobStore, PassesStartFromWhatWasWritten) {
  for (const TestDevice& device : test_devices()) {
    for (const std::string& middle : {std::string(), in_place("HostIdentity", "h")}) {
      SCOPED_TRACE(device.name + " " + middle);
      const HostLog& log = fresh_host_log();
      Stored net(chain(middle), device);
      net.store.keep_all();
      const std::set<int> inputs = {net.blob("x")};
      EXPECT_EQ(net.data("y"), (Floats{0, 0}));

      net.set_data("x", {1, -2});
      net.store.forward({.last = net.layer("scale"), .held = inputs});
      EXPECT_EQ(net.data("h"), (Floats{2, -4}));
      EXPECT_EQ(net.data("y"), (Floats{0, 0}));
      net.set_data("h", {5, -4});
      net.store.forward({.first = net.layer("relu")});
      EXPECT_EQ(net.data("h"), (Floats{5, 0}));
      EXPECT_EQ(net.data("y"), (Floats{15, 0}));

      net.engine->write_state(net.runner.net().params()[0].key, Floats{4});
      net.store.forward({.held = inputs});
      EXPECT_EQ(net.data("y"), (Floats{12, 0}));
      net.set_diff("y", {1, 1});
      net.store.backward({});
      net.store.backward({});
      EXPECT_EQ(net.diff("x"), (Floats{12, 0}));
      EXPECT_EQ(net.store.read_param_diff(0)[0], 6);  // summed over both
      net.set_diff("h", {7, 7});
      net.store.clear_param_diffs();
      net.store.backward({.last = net.layer("relu")});
      EXPECT_EQ(net.diff("x"), (Floats{28, 0}));
      EXPECT_EQ(net.store.read_param_diff(0)[0], 7);
      EXPECT_EQ(log.count("forward"), middle.empty() ? 0 : 2);
      EXPECT_EQ(log.count("backward"), middle.empty() ? 0 : 2);

      net.set_data("x", Floats(500, 2));
      net.store.reshape();
      EXPECT_EQ(net.data("y").size(), 500U);
      net.store.forward({.held = inputs});
      EXPECT_EQ(net.data("y"), Floats(500, 24));
    }
  }
}

TEST(BlobStore, BackwardSeesTheRandomNumbersOfEachRange) {
  for (const TestDevice& device : test_devices()) {
    Stored net(R"(force_backward: true
        layer { name: 'in' type: 'DummyData' top: 'x' dummy_data_param { shape { dim: 200 } data_filler { value: 1 } } }
        layer { name: 'first' type: 'Dropout' bottom: 'x' top: 'h' }
        layer { name: 'second' type: 'Dropout' bottom: 'h' top: 'y' })",
               device);
    net.store.keep_all();
    net.store.forward({});
    const Floats first = net.data("y");
    net.store.forward({.first = net.layer("second")});
    EXPECT_NE(net.data("y"), first);
    net.set_diff("y", Floats(200, 1));
    net.store.backward({});
    EXPECT_EQ(net.diff("x"), net.data("y"));
  }
}

TEST(BlobStore, StoresOnlyWhatIsKept) {
  Stored net(chain(), test_devices()[0]);
  net.store.keep_data(net.blob("y"));
  EXPECT_TRUE(is_refused([&] { net.store.backward({}); }, {"layer 'in' has not run"}));
  net.store.forward({});
  EXPECT_TRUE(net.store.has_data(net.blob("y")));
  EXPECT_FALSE(net.store.has_data(net.blob("h")));
  EXPECT_TRUE(is_refused([&] { net.store.forward({.first = net.layer("out")}); }, {"needs the blob 'h'"}));
  EXPECT_TRUE(is_refused([&] { net.store.forward({2, 1}); }, {"layers 2 to 1"}));
  EXPECT_TRUE(is_refused([&] { net.store.forward({0, 4}); }, {"that has 4"}));
}

}  // namespace
}  // namespace cortado
