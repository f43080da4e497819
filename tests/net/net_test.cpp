#include "net/net.h"

#include <gtest/gtest.h>

#include "ir/builder.h"
#include "support/small_nets.h"

namespace cortado {
namespace {

constexpr auto kLearning = TraceOptions::Gradients::kLearning;
const std::string kInput = "layer { name: 'in' type: 'Input' top: 'x' input_param { shape { dim: [2, 3] } } }\n";

std::string layer(const std::string& name, const std::string& type, const std::string& bottom, const std::string& top,
                  const std::string& more = "") {
  return fmt::format("layer {{ name: '{}' type: '{}' bottom: '{}' top: '{}' {} }}\n", name, type, bottom, top, more);
}

std::string product(const std::string& name, const std::string& bottom, const std::string& more = "", int outputs = 3) {
  return layer(
      name, "InnerProduct", bottom, name,
      fmt::format("inner_product_param {{ num_output: {} bias_term: false weight_filler {{ type: 'xavier' }} }} {}",
                  outputs, more));
}

// + for each parameter that gets a gradient.
std::string gradients_of(const Net& net, TraceOptions::Gradients kind = kLearning) {
  Builder builder("test", {});
  std::string marks;
  for (const Value gradient : net.trace(builder, net.feed_specs(), {.gradients = kind}).param_gradients) {
    marks += gradient ? '+' : '-';
  }
  return marks;
}

TEST(Net, FollowsTheRules) {
  const struct {
    const char* rules;
    bool included;
  } cases[] = {
      {"include { phase: TRAIN }", true},
      {"include { phase: TEST }", false},
      {"include { phase: TEST } include { stage: 'a' }", true},
      {"include { stage: 'a' stage: 'written' }", true},
      {"include { stage: 'a' stage: 'c' }", false},
      {"include { not_stage: 'a' }", false},
      {"include { min_level: 2 max_level: 2 }", true},
      {"include { max_level: 1 }", false},
      {"exclude { phase: TRAIN min_level: 3 }", true},
      {"exclude { phase: TEST } exclude { stage: 'a' }", false},
      {"phase: TEST", true},
  };
  for (const auto& c : cases) {
    const auto net = net_from("state { stage: 'written' level: 9 }" + kInput + layer("it", "ReLU", "x", "y", c.rules),
                              {.level = 2, .stages = {"a"}});
    EXPECT_EQ(net->find_layer("it") >= 0, c.included) << c.rules;
  }
}

TEST(Net, CountsAndNamesTheSplitsThatCaffeWouldInsert) {
  const auto net = net_from(kInput + layer("a", "TanH", "x", "a", "loss_weight: 2") + layer("b", "ReLU", "a", "b") +
                            layer("b", "ReLU", "b", "b") + "layer { type: 'EuclideanLoss' bottom: 'x' bottom: 'x' }");
  // x and its 3 uses, a and its 2, b twice, and the loss.
  EXPECT_EQ(net->memory_required_for_data(), 4 * (6 * (4 + 3 + 2) + 1));
  ASSERT_EQ(net->outputs().size(), 2);
  EXPECT_EQ(net->outputs()[0].name, "a_a_0_split_0");
  EXPECT_EQ(net->outputs()[1].name, "b");
  EXPECT_EQ(net->outputs()[1].blob, net->find_blob("b"));
  EXPECT_EQ(net->find_first_blob("b") + 1, net->find_blob("b"));
}

TEST(Net, PointsAtAMistakeInTheWiring) {
  // clang-format off
  const struct {
    std::string layers;
    const char *place, *words;
  } cases[] = {
      {product("conv2", "x") + layer("r", "ReLU", "cnov2", "y"), ":3:", "did you mean 'conv2'?"},
      {layer("r", "ReLU", "w", "y") + product("w", "x"), ":2:", "move layer 'w'"},
      {product("w", "x", "include { phase: TEST }") + layer("r", "ReLU", "w", "y"), ":3:", "its rules leave it out"},
      {product("w", "x") + layer("r", "ReLU", "x", "w"), ":3:", "layer 'w' has produced already"},
      {layer("r", "ReLU", "x", "y", "include {} exclude {}"), ":2:", "both include and exclude"},
      {layer("r", "ReLU", "x", "y", "loss_weight: [1, 1]"), ":2:", "loss_weight"},
      {layer("r", "ReLU", "x", "y", "propagate_down: [true, true]"), ":2:", "propagate_down"},
      {product("w", "x") + layer("w", "Scale", "w", "w"), ":3:", "same name"},
      {product("a", "x", "param { name: 's' }") + product("b", "x", "param { name: 's' }", 4), ":3:", "shares 's' as 4x3"},
      {product("a", "x", "param { name: 's' lr_mult: 1 }") + product("b", "x", "param { name: 's' lr_mult: 2 }"), ":3:", "lr_mult"},
      {product("a", "x", "blobs { shape { dim: 1 } data: 1 }"), ":2:", "must be 3x3"},
  };
  // clang-format on
  for (const auto& c : cases) {
    const std::string error = error_from([&] { net_from(kInput + c.layers); });
    EXPECT_TRUE(error.starts_with(std::string("net.prototxt") + c.place)) << c.layers << error;
    EXPECT_NE(error.find(c.words), std::string::npos) << c.layers << error;
  }
}

TEST(Net, GivesSharedBlobsOneParameter) {
  const auto net = net_from(kInput + product("a", "x", "param { name: 's' }") +
                            product("b", "a", "param { name: 's' lr_mult: 3 }") + layer("n", "BatchNorm", "b", "b"));
  ASSERT_EQ(net->params().size(), 4);
  EXPECT_EQ(net->layers()[2].params[0].param, 0);
  EXPECT_EQ(net->params()[0].lr_mult, 3);
  EXPECT_EQ(net->params()[1].lr_mult, 0);
  EXPECT_EQ(net->parameter_count(), 9 + 3 + 3 + 1);
}

TEST(Net, BorrowsWeightsByLayerName) {
  const auto train = net_from(kInput + product("a", "x"), {.name = "train"});
  const NetOptions options{.name = "test", .training = false, .weights_from = train.get()};
  const auto test = net_from(kInput + product("own", "x") + product("a", "own"), options);
  EXPECT_FALSE(test->params()[0].borrowed);
  EXPECT_TRUE(test->params()[1].borrowed);
  EXPECT_EQ(test->params()[1].key, train->params()[0].key);
  EXPECT_NE(error_from([&] { net_from(kInput + product("a", "x", "", 4), options); }).find("3x3 in the train net"),
            std::string::npos);
}

TEST(Net, FillsFromTheSeedAndTheLayersName) {
  const auto values = [](const std::string& layers, const NetOptions& options) {
    const auto net = net_from(kInput + layers, options);
    std::vector<float> weights(9);
    net->fill(static_cast<int>(net->params().size()) - 1, weights);
    return weights;
  };
  const std::vector<float> first = values(product("a", "x"), {.seed = 1});
  EXPECT_EQ(first, values(product("b", "x") + product("a", "b"), {.seed = 1, .rank = 1, .ranks = 2}));
  EXPECT_NE(first, values(product("a", "x"), {.seed = 2}));
  EXPECT_NE(first, values(product("b", "x"), {.seed = 1}));
  EXPECT_EQ(values(product("a", "x", "blobs { shape { dim: [3, 3] } data: [1, 2, 3, 4, 5, 6, 7, 8, 9] }"), {})[8], 9);
}

TEST(Net, TracesOnlyTheGradientsThatAreNeeded) {
  const std::string loss = "loss_weight: 1", frozen = "param { lr_mult: 0 }";
  const struct {
    const char* why;
    std::string layers;
    const char* gradients;
    TraceOptions::Gradients kind = kLearning;
  } cases[] = {
      {"through a frozen layer", product("a", "x") + product("b", "a", frozen) + product("c", "b", loss), "+-+"},
      {"a cut edge", product("a", "x") + product("b", "a", loss + " propagate_down: false"), "-+"},
      {"a branch without a loss", product("a", "x") + product("b", "x", loss), "-+"},
      {"force_backward", "force_backward: true " + product("a", "x", frozen + loss), "+"},
      {"no loss", product("a", "x"), "-"},
      {"no loss, for timing", product("a", "x"), "+", TraceOptions::Gradients::kTiming},
  };
  for (const auto& c : cases) EXPECT_EQ(gradients_of(*net_from(kInput + c.layers), c.kind), c.gradients) << c.why;
}

TEST(Net, LetsShapesStandInForData) {
  for (const char* type : {"Data", "Python", "WindowData", "SomeForksData"}) {
    const std::string text = fmt::format("layer {{ name: 'd' type: '{}' top: 'data' top: 'label' }}", type);
    const auto net = net_from(text, {.shapes = {{"data", {4, 3}}, {"label", {4}}}, .batch_size = 7});
    EXPECT_EQ(net->blobs()[0].shape, Shape({7, 3})) << type;
    EXPECT_EQ(net->blobs()[1].shape, Shape({7})) << type;
    EXPECT_NE(error_from([&] {
                net_from(text, {.shapes = {{"data", {4, 3}}}});
              }).find("not 'label'"),
              std::string::npos);
  }
  EXPECT_NE(error_from([] { net_from(kInput, {.shapes = {{"y", {1}}}}); }).find("names 'y'"), std::string::npos);
}

TEST(Net, ReplacesTheBatchSize) {
  const std::string dummy =
      "layer { type: 'DummyData' top: 'a' top: 'b' dummy_data_param { num: [2, 3] channels: 1 height: 1 width: 1 } }";
  const std::string memory =
      "layer { type: 'MemoryData' top: 'm' top: 'l' memory_data_param { batch_size: 2 channels: 1 height: 2 width: 3 } "
      "}";
  const auto net = net_from(kInput + dummy + memory, {.batch_size = 5, .feed_inputs = true});
  std::string shapes;
  for (const Blob& blob : net->blobs()) shapes += blob.shape.to_string() + " ";
  EXPECT_EQ(shapes, "5x3 5x1x1x1 3x1x1x1 5x1x2x3 5 ");
  EXPECT_EQ(net->feeders().size(), 2);
}

TEST(Net, TracesNewShapesUnlessTheWeightsWouldChange) {
  const auto net = net_from(kInput + product("a", "x"), {.feed_inputs = true});
  const auto top_shape = [&](const Shape& input) {
    Builder builder("test", {});
    return net->trace(builder, {{TensorSpec{input}}}).blobs.back().shape();
  };
  EXPECT_EQ(top_shape({9, 3}), Shape({9, 3}));
  EXPECT_NE(error_from([&] { top_shape({2, 4}); }).find("needs weights of 3x4"), std::string::npos);
}

TEST(Net, FeedsAFilterTheRowsThatItsSelectorKeeps) {
  const auto net = net_from(kInput + layer("s", "Reduction", "x", "s", "reduction_param { axis: 1 }") +
                                "layer { name: 'f' type: 'Filter' bottom: 'x' bottom: 's' top: 'y' }",
                            {.feed_inputs = true});
  const auto kept_of = [&](const std::vector<float>& x) {
    return NetProbe(*net, *test_devices()[0].backend, {.blobs = {2}}, fed_values(*net, {x})).run().blobs.at(2);
  };
  EXPECT_EQ(kept_of({0, 0, 0, 4, 5, 6}), std::vector<float>({4, 5, 6}));
  EXPECT_NE(error_from([&] { kept_of({0, 0, 0, 0, 0, 0}); }).find("layer 'f'"), std::string::npos);
}

TEST(Net, DrawsNewRandomNumbersForEachPassNetAndRank) {
  const auto key = [](const NetOptions& options, int64_t pass) {
    return net_from(kInput, options)->inputs({}, pass).at(Net::kRandomKeyInput).bytes;
  };
  EXPECT_EQ(key({}, 0), key({}, 0));
  EXPECT_NE(key({}, 0), key({}, 1));
  EXPECT_NE(key({}, 0), key({.seed = 1}, 0));
  EXPECT_NE(key({}, 0), key({.name = "other"}, 0));
  EXPECT_NE(key({}, 0), key({.rank = 1, .ranks = 2}, 0));
  const auto namesakes = net_from(kInput + layer("d", "Dropout", "x", "x") + layer("d", "Dropout", "x", "x"));
  EXPECT_NE(namesakes->layers()[1].salt, namesakes->layers()[2].salt);
}

TEST(Net, TracesThousandsOfLayers) {
  std::string text = kInput + product("p0", "x");
  for (int i = 1; i < 5000; ++i) text += product(fmt::format("p{}", i), fmt::format("p{}", i - 1));
  EXPECT_EQ(gradients_of(*net_from(text), TraceOptions::Gradients::kTiming), std::string(5000, '+'));
}

}  // namespace
}  // namespace cortado
