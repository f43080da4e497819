// Nets that are large enough to be padded, compiled for a GPU and held to the reference on the CPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/builder.h"
#include "ir/convolution_operands.h"
#include "rewrites/rewrites.h"
#include "support/small_nets.h"

namespace cortado {
namespace {

std::string layer(const std::string& type, const std::string& top, const std::vector<std::string>& bottoms,
                  const std::string& rest = "") {
  std::string text = fmt::format("layer {{ name: '{0}' type: '{1}' top: '{0}' {2}", top, type, rest);
  for (const std::string& bottom : bottoms) text += fmt::format(" bottom: '{}'", bottom);
  return text + " }\n";
}

std::string convolution(const std::string& top, const std::string& bottom, int filters, const std::string& options,
                        const std::string& type = "Convolution") {
  return layer(type, top, {bottom},
               fmt::format("convolution_param {{ num_output: {} {} weight_filler {{ type: 'msra' }} "
                           "bias_filler {{ type: 'gaussian' }} }}",
                           filters, options));
}

// A convolution, BatchNorm, Scale and a smooth activation.
std::string block(const std::string& top, const std::string& bottom, int filters, const std::string& options) {
  return convolution(top + "/c", bottom, filters, options + " bias_term: false") +
         layer("BatchNorm", top + "/n", {top + "/c"}) +
         layer("Scale", top + "/s", {top + "/n"}, "scale_param { bias_term: true filler { type: 'gaussian' } }") +
         layer("TanH", top, {top + "/s"});
}

// From "x", which has 8 channels, to the scores of three classes at each pixel of `last`.
std::string segmenter(const std::string& layers, const std::string& last) {
  const auto data = [](const std::string& top, int channels, const std::string& filler) {
    return layer(
        "DummyData", top, {},
        fmt::format("dummy_data_param {{ {} data_filler {{ {} }} }}", shape_block({2, channels, 110, 110}), filler));
  };
  return data("x", 8, "type: 'gaussian'") + data("label", 1, "type: 'uniform' min: 0 max: 2.99") + layers +
         convolution("score", last, 3, "kernel_size: 1") + layer("SoftmaxWithLoss", "loss", {"score", "label"});
}

std::string shuffle_unit(const std::string& top, const std::string& left, const std::string& right) {
  return block(top + "/a", right, 23, "kernel_size: 1") +
         block(top + "/b", top + "/a", 23, "kernel_size: 3 pad: 1 group: 23") +
         layer("Concat", top + "/join", {left, top + "/b"}) +
         layer("ShuffleChannel", top, {top + "/join"}, "shuffle_channel_param { group: 2 }");
}

NetProbe::Result run(const Net& net, const Target& target) {
  NetProbe probe(net, *test_devices()[0].backend,
                 {.target = target, .trace = {.gradients = TraceOptions::Gradients::kLearning}}, {});
  probe.run();  // the second run finds the arena as the first left it
  return probe.run();
}

Program compiled_for_gpu(const Net& net) {
  Builder builder("test", {.gpu = true});
  const Trace trace = net.trace(builder, net.feed_specs(), {.gradients = TraceOptions::Gradients::kLearning});
  for (const Value gradient : trace.param_gradients) {
    if (gradient) builder.output(std::to_string(gradient.id()), gradient);
  }
  Program program = std::move(builder).finish();
  compile(program);
  return program;
}

// The layers that still have a convolution on channels that do not fill vectors.
std::set<std::string> unpadded_layers(const Net& net) {
  const Program program = compiled_for_gpu(net);
  std::set<std::string> layers;
  for (const Op& op : program.ops) {
    if (op.as<ConvolutionOp>() == nullptr) continue;
    const ConvolutionOperands views = convolution_operands(op);
    if (views.x.shape[1] % 4 != 0 || views.y.shape[1] % 4 != 0) layers.insert(program.layer_name(op.layer));
  }
  return layers;
}

void expect_same_results(const Net& net) {
  const NetProbe::Result expected = run(net, {.optimize = false}), actual = run(net, {.gpu = true});
  EXPECT_NEAR(actual.loss, expected.loss, 1e-4);
  ASSERT_EQ(actual.param_gradients.size(), expected.param_gradients.size());
  for (const auto& [param, numbers] : expected.param_gradients) {
    double error = 0, size = 0;
    for (size_t i = 0; i < numbers.size(); ++i) {
      error += std::pow(actual.param_gradients.at(param).at(i) - numbers[i], 2);
      size += std::pow(numbers[i], 2);
    }
    EXPECT_LE(std::sqrt(error), 1e-3 * std::sqrt(size) + 1e-6) << net.params()[param].key;
  }
}

TEST(PadChannels, ShuffleUnitsRunOnWholeVectors) {
  const auto net =
      net_from(segmenter(block("stem", "x", 23, "kernel_size: 1") + shuffle_unit("one", "stem", "x") +
                             layer("Slice", "left", {"one"}, "top: 'right'") + shuffle_unit("two", "left", "right"),
                         "two"));
  EXPECT_EQ(unpadded_layers(*net), std::set<std::string>());
  expect_same_results(*net);
}

TEST(PadChannels, AConcatenationGetsSpareChannels) {
  const auto net =
      net_from(segmenter(block("a", "x", 30, "kernel_size: 1") + block("b", "a", 23, "kernel_size: 1") +
                             layer("Concat", "all", {"a", "b", "x"}) + block("c", "all", 24, "kernel_size: 3 pad: 1"),
                         "c"));
  EXPECT_EQ(unpadded_layers(*net), std::set<std::string>());
  expect_same_results(*net);
}

// The logarithm of a spare channel's zero is not finite.
TEST(PadChannels, SpareChannelsReachNoResult) {
  const auto net = net_from(segmenter(
      convolution("a", "x", 21, "kernel_size: 3 pad: 1") + layer("AbsVal", "size", {"a"}) +
          layer("Log", "log", {"size"}, "propagate_down: false") + layer("Dropout", "some", {"a"}) +
          layer("Eltwise", "sum", {"log", "some"}) +
          layer("Pooling", "pool", {"sum"}, "pooling_param { pool: MAX kernel_size: 3 pad: 1 }") +
          convolution("b", "pool", 30, "kernel_size: 1", "Deconvolution") + convolution("c", "b", 1, "kernel_size: 1") +
          layer("Sigmoid", "gate", {"c"}) + convolution("d", "gate", 45, "kernel_size: 1"),
      "d"));
  EXPECT_FALSE(unpadded_layers(*net).contains("b"));
  expect_same_results(*net);
}

TEST(PadChannels, ALargePoolingNeedsNoConvolutionBesideIt) {
  const auto net =
      net_from(layer("DummyData", "x", {},
                     "dummy_data_param { " + shape_block({4, 47, 110, 110}) + " data_filler { type: 'gaussian' } }") +
               layer("Scale", "scaled", {"x"}, "scale_param { filler { type: 'gaussian' } }") +
               layer("Pooling", "pool", {"scaled"}, "pooling_param { pool: AVE kernel_size: 5 pad: 2 }") +
               layer("TanH", "y", {"pool"}) +
               layer("Reduction", "loss", {"y"}, "loss_weight: 1 reduction_param { operation: MEAN }"));
  std::set<int64_t> channels;
  for (const Op& op : compiled_for_gpu(*net).ops) {
    if (op.as<PoolOp>() != nullptr) channels.insert(op.outputs[0].shape[1]);
  }
  EXPECT_EQ(channels, std::set<int64_t>{48});
  expect_same_results(*net);
}

TEST(PadChannels, OtherOpsKeepTheirOperands) {
  const auto net =
      net_from(segmenter(block("a", "x", 22, "kernel_size: 1") +
                             layer("Pooling", "pool", {"a"}, "pooling_param { pool: AVE kernel_size: 3 pad: 1 }") +
                             block("b", "pool", 22, "kernel_size: 3 pad: 1 group: 2") +
                             block("c", "b", 27, "kernel_size: 1") + layer("Concat", "all", {"a", "b", "c"}),
                         "all"));
  EXPECT_TRUE(unpadded_layers(*net).contains("b/c"));
  expect_same_results(*net);
}

}  // namespace
}  // namespace cortado
