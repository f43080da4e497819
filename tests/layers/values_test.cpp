// Forward values, worked out from the formulas, for what the conformance cases do not record.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "layer_text.h"
#include "support/error_text.h"

namespace cortado {
namespace {

using testing::is_refused;

using Values = std::vector<float>;

struct Ran {
  Values top;
  std::vector<Values> params;  // after the pass
};

Ran run(const TestDevice& device, const std::string& text, const std::vector<Values>& inputs) {
  const auto net = net_from(text, {.feed_inputs = true});
  const int top = net->find_blob("t0");
  NetProbe probe(*net, *device.backend, {.target = device.target, .blobs = {top}}, fed_values(*net, inputs));
  Ran ran{probe.run().blobs.at(top)};
  for (int i = 0; i < static_cast<int>(net->params().size()); ++i) ran.params.push_back(probe.read_param(i));
  return ran;
}

void expect_near(const Values& actual, const Values& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_NEAR(actual[i], expected[i], 1e-4) << "element " << i;
}

TEST(Layers, GiveTheirFormulasValues) {
  // clang-format off
  const struct {
    const char *why, *type, *options, *bottoms;
    std::vector<Values> inputs;
    Values top;
  } cases[] = {
      {"caps at 6", "ReLU6", "", "3", {{-1, 2, 7}}, {0, 2, 6}},
      {"scales in TEST", "Dropout", "phase: TEST dropout_param { dropout_ratio: 0.25 scale_train: false }", "2", {{4, 8}}, {3, 6}},
      {"gates each channel", "Axpy", "", "1x2 1x2x1x2 1x2x1x2", {{2, 3}, {1, 2, 3, 4}, {1, 1, 1, 1}}, {3, 5, 10, 13}},
      {"takes the groups in turn", "ShuffleChannel", "shuffle_channel_param { group: 2 }", "1x6", {{0, 1, 2, 3, 4, 5}}, {0, 3, 1, 4, 2, 5}},
      {"transposes", "Permute", "permute_param { order: 1 }", "2x3", {{0, 1, 2, 3, 4, 5}}, {0, 3, 1, 4, 2, 5}},
      {"aligns the corners", "Interp", "interp_param { zoom_factor: 2 }", "1x1x2x2", {{0, 2, 4, 10}}, {0, 1, 2, 2, 4, 6, 4, 7, 10}},
      {"crops first", "Interp", "interp_param { height: 1 width: 3 pad_beg: -1 }", "1x1x2x3", {{9, 9, 9, 9, 2, 4}}, {2, 3, 4}},
      {"keeps channels apart", "ConvolutionDepthwise", "convolution_param { num_output: 2 kernel_h: 1 kernel_w: 2 weight_filler { value: 1 } }", "1x2x1x2", {{1, 2, 3, 4}}, {3, 7}},
      {"gives an empty window 0", "Pooling", "pooling_param { kernel_size: 1 stride: 2 }", "1x1x1x2", {{-5, -6}}, {-5, 0}},
      {"weighs by value in TEST", "Pooling", "phase: TEST pooling_param { pool: STOCHASTIC kernel_h: 1 kernel_w: 2 stride: 2 }", "1x1x1x4", {{1, 3, 0, 0}}, {2.5, 0}},
      {"starts frozen at variance 1", "BN", "bn_param { frozen: true eps: 0 slope_filler { value: 2 } bias_filler { value: 1 } }", "2x1x1x1", {{1, 3}}, {3, 7}},
      {"spreads the target", "SoftmaxWithLoss", "loss_param { label_smoothing: 0.2 }", "1x2 1", {{0, std::log(3.F)}, {1}}, {-0.9F * std::log(0.75F) - 0.1F * std::log(0.25F)}},
      {"counts no padding", "Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 count_include_pad: false }", "1x1x1x4", {{1, 3, 5, 10}}, {2, 6, 10}},
      {"keeps groups apart", "GroupNorm", "group_norm_param { group: 2 eps: 0 }", "1x4x1", {{1, 3, 20, 10}}, {-1, 1, 1, -1}},
      {"is a tanh", "GELU", "gelu_param { approximation: TANH }", "2", {{-1, 2}}, {-0.158808F, 1.954598F}},
      {"goes round", "Pad", "pad_param { mode: WRAP axis: 0 before: 4 after: 1 }", "3", {{1, 2, 3}}, {3, 1, 2, 3, 1, 2, 3, 1}},
      {"crops, and reflects twice", "Pad", "pad_param { mode: REFLECT axis: 0 before: -1 after: 4 }", "4", {{0, 1, 2, 3}}, {1, 2, 3, 2, 1, 2, 3}},
      {"puts the number first", "Sub", "arithmetic_param { scalar: 1 scalar_first: true }", "2", {{3, -1}}, {-2, 2}},
      {"divides by the batch", "L1Loss", "", "2x2 2x2", {{1, 2, 3, 4}, {2, 0, 3, 9}}, {4}},
      {"discounts the easy", "FocalLoss", "focal_loss_param { alpha: 0.5 } loss_param { ignore_label: 7 }", "2x2 2", {{0, std::log(3.F), 5, 1}, {1, 7}}, {-0.5F / 16 * std::log(0.75F)}},
      {"weighs both sides", "FocalLoss", "focal_loss_param { activation: SIGMOID alpha: 0.25 gamma: 1 }", "1x2 1x2", {{std::log(3.F), 0}, {1, 0}}, {-0.25F * 0.25F * std::log(0.75F) - 0.75F * 0.5F * std::log(0.5F)}},
      {"averages the classes", "DiceLoss", "loss_param { ignore_label: 7 }", "2x2 2", {{0, std::log(3.F), 5, 1}, {1, 7}}, {1 - (1 / 1.25F + 2.5F / 2.75F) / 2}},
      {"sums over the batch", "DiceLoss", "dice_loss_param { activation: SIGMOID smooth: 0 }", "2x1 2x1", {{std::log(3.F), 0}, {1, 0}}, {1 - 1.5F / 2.25F}},
      {"gives a tie to the higher index", "Accuracy", "", "4x2 4", {{1, 1, 1, 1, 1, 1, 1, 1}, {1, 1, 1, 0}}, {0.75}},
      {"misses a label that is no class", "Accuracy", "", "4x2 4", {{0, 1, 0, 1, 1, 0, 1, 0}, {1, 2, -1, 255}}, {0.25}},
      {"misses it even among all classes", "Accuracy", "accuracy_param { top_k: 2 }", "2x2 2", {{0, 1, 0, 1}, {0, 2}}, {0.5}},
      {"is 0 with nothing to count", "Accuracy", "accuracy_param { ignore_label: 7 }", "1x2 1", {{1, 2}, {7}}, {0}},
      {"lists equal scores once each", "ArgMax", "argmax_param { top_k: 4 }", "1x4", {{2, 5, 2, 5}}, {3, 1, 2, 0}},
  };
  // clang-format on
  for (const TestDevice& device : test_devices()) {
    for (const auto& c : cases) {
      SCOPED_TRACE(device.name + ": " + c.type + " " + c.why);
      expect_near(run(device, layer_text(c.type, c.options, c.bottoms, 1, /*fed=*/true), c.inputs).top, c.top);
    }
  }
}

TEST(Layers, PassNaNOn) {
  // clang-format off
  const struct {
    const char *type, *options, *bottoms;
    std::vector<Values> others;  // the bottoms after the first
  } cases[] = {
      {"ReLU", "", "4"}, {"ReLU", "relu_param { negative_slope: 0.1 }", "4"}, {"ReLU6", "", "4"}, {"PReLU", "", "1x4"},
      {"ELU", "", "4"}, {"Sigmoid", "", "4"}, {"TanH", "", "4"}, {"AbsVal", "", "4"}, {"BNLL", "", "4"}, {"Swish", "", "4"},
      {"Clip", "clip_param { min: 0 max: 1 }", "4"}, {"Threshold", "", "4"}, {"Exp", "", "4"}, {"Log", "", "4"},
      {"Power", "power_param { power: 0.5 }", "4"}, {"Softmax", "", "1x4"}, {"MVN", "", "1x1x2x2"}, {"BatchNorm", "", "4"},
      {"Reduction", "reduction_param { operation: ASUM }", "4"}, {"Dropout", "dropout_param { dropout_ratio: 0.999 }", "4"},
      {"Eltwise", "eltwise_param { operation: MAX }", "4 4", {{9, 9, 9, 9}}},
      {"Pooling", "pooling_param { kernel_size: 2 }", "1x1x2x2"},
      {"Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }", "1x1x2x2"},
      {"Pooling", "phase: TEST pooling_param { pool: STOCHASTIC kernel_size: 2 }", "1x1x2x2"},
      {"GELU", "", "4"}, {"HardSwish", "", "4"}, {"HardSigmoid", "", "4"}, {"Sign", "", "4"}, {"Round", "", "4"}, {"Erf", "", "4"},
      {"Less", "arithmetic_param { scalar: 1 }", "4"}, {"Where", "", "4 1 1", {{1}, {2}}}, {"LayerNorm", "", "4"},
      {"Reduce", "reduce_param { operation: MIN }", "4"}, {"DropPath", "drop_path_param { ratio: 0.999 }", "4"},
      {"Attention", "", "1x1x2x2 1x1x1x2 1x1x1x2", {{1, 2}, {3, 4}}}, {"FocalLoss", "", "1x4 1", {{3}}}, {"DiceLoss", "", "1x4 1", {{3}}},
      {"ArgMax", "", "1x4"}, {"ArgMax", "argmax_param { axis: 1 top_k: 2 }", "1x4"},
      {"Accuracy", "", "1x4 1", {{3}}}, {"Accuracy", "accuracy_param { top_k: 3 }", "1x4 1", {{3}}},
      {"SoftmaxWithLoss", "", "1x4 1", {{3}}}, {"HingeLoss", "", "1x4 1", {{3}}},
      {"InfogainLoss", "", "2x2 2 2x2", {{0, 1}, {1, 0, 0, 1}}}, {"MultinomialLogisticLoss", "", "1x4 1", {{1}}},
      {"SigmoidCrossEntropyLoss", "", "1x4 1x4", {{0, 1, 0, 1}}}, {"EuclideanLoss", "", "1x4 1x4", {{0, 1, 0, 1}}},
      {"ContrastiveLoss", "", "1x4 1x4 1", {{0, 1, 0, 1}, {0}}},
  };
  // clang-format on
  for (const TestDevice& device : test_devices()) {
    for (const auto& c : cases) {
      std::vector<Values> inputs = c.others;
      inputs.insert(inputs.begin(), {1, NAN, 2, 3});
      const Values top = run(device, layer_text(c.type, c.options, c.bottoms, 1, /*fed=*/true), inputs).top;
      EXPECT_TRUE(std::any_of(top.begin(), top.end(), [](float y) { return std::isnan(y); }))
          << device.name << ": " << c.type << " " << c.options;
    }
  }
}

TEST(DropPath, DropsWholeSamplesAndKeepsTheMean) {
  for (const TestDevice& device : test_devices()) {
    const std::string text = layer_text("DropPath", "drop_path_param { ratio: 0.25 }", "2000x2", 1, /*fed=*/true);
    const Values top = run(device, text, {Values(4000, 3)}).top;
    for (size_t i = 0; i < top.size(); i += 2) ASSERT_EQ(top[i], top[i + 1]);
    EXPECT_NEAR(std::count(top.begin(), top.end(), 0.F), 1000, 150);
    EXPECT_NEAR(std::accumulate(top.begin(), top.end(), 0.0) / 4000, 3, 0.15);
  }
}

TEST(BatchNormalization, KeepsEachForksStatistics) {
  const struct {
    const char *type, *options;
    Values blobs;
  } cases[] = {
      {"BatchNorm", "", {2, 2, 1}},
      {"BatchNorm", "batch_norm_param { scale_bias: true }", {2, 2, 1, 1, 0}},
      {"BN", "bn_param { momentum: 0.75 slope_filler { value: 1 } }", {1, 0, 0.5, 0.25}},
  };
  for (const TestDevice& device : test_devices()) {
    for (const auto& c : cases) {
      SCOPED_TRACE(device.name + ": " + c.type + " " + c.options);
      const Ran ran = run(device, layer_text(c.type, c.options, "2x1x1x1", 1, /*fed=*/true), {{1, 3}});
      Values blobs;
      for (const Values& blob : ran.params) blobs.push_back(blob.at(0));
      expect_near(ran.top, {-1, 1});
      expect_near(blobs, c.blobs);
    }
  }
}

TEST(RandomLayers, DrawInTheRightProportions) {
  constexpr int kCount = 8000;
  Values pairs(kCount, 1);
  for (int i = 1; i < kCount; i += 2) pairs[i] = 3;
  // clang-format off
  const struct {
    const char *type, *options;
    float value, share;
  } cases[] = {
      {"Dropout", "dropout_param { dropout_ratio: 0.25 }", 0, 0.25},
      {"Dropout", "dropout_param { dropout_ratio: 0.25 }", 4, 0.375},
      {"Dropout", "dropout_param { scale_train: false }", 3, 0.25},
      {"Dropout", "phase: TEST", 0, 0},
      {"Dropout", "phase: TEST dropout_param { sample_weights_test: true }", 0, 0.5},
      {"Pooling", "pooling_param { pool: STOCHASTIC global_pooling: true }", 3, 0.75},
  };
  // clang-format on
  for (const TestDevice& device : test_devices()) {
    for (const auto& c : cases) {
      SCOPED_TRACE(device.name + ": " + c.type + " " + c.options);
      const Values top = run(device, layer_text(c.type, c.options, "40x100x1x2", 1, /*fed=*/true), {pairs}).top;
      const auto hits = std::count_if(top.begin(), top.end(), [&](float x) { return std::abs(x - c.value) < 1e-5; });
      EXPECT_NEAR(static_cast<double>(hits) / static_cast<double>(top.size()), c.share, 0.025);
    }
  }
}

TEST(Fillers, HaveTheirMeanAndSpreadInWeightsAndInDummyData) {
  const struct {
    const char* filler;
    double mean, variance;
  } cases[] = {
      {"value: 2", 2, 0},
      {"type: 'uniform' min: -1 max: 3", 1, 16.0 / 12},
      {"type: 'gaussian' mean: 1 std: 2", 1, 4},
      {"type: 'gaussian' sparse: 50", 0, 0.25},
      {"type: 'xavier'", 0, 1.0 / 100},
      {"type: 'xavier' variance_norm: FAN_OUT", 0, 1.0 / 200},
      {"type: 'msra' variance_norm: AVERAGE", 0, 2.0 / 150},
      {"type: 'positive_unitball'", 0.01, 1.0 / 30000},
  };
  for (const TestDevice& device : test_devices()) {
    for (const auto& c : cases) {
      SCOPED_TRACE(device.name + ": " + c.filler);
      const Ran ran =
          run(device,
              fmt::format("layer {{ type: 'DummyData' top: 't0' dummy_data_param {{ shape {{ dim: [200, 100] }} "
                          "data_filler {{ {0} }} }} }} layer {{ name: 'w' type: 'InnerProduct' bottom: 't0' "
                          "top: 'y' inner_product_param {{ num_output: 200 weight_filler {{ {0} }} }} }}",
                          c.filler),
              {});
      for (const Values& values : {ran.top, ran.params[0]}) {
        const auto count = static_cast<double>(values.size());
        const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
        double variance = 0;
        for (const float x : values) variance += (x - mean) * (x - mean) / count;
        EXPECT_NEAR(mean, c.mean, 0.03 * std::sqrt(c.variance));
        EXPECT_NEAR(variance, c.variance, 0.08 * c.variance);
      }
    }
  }
}

TEST(Layers, NameALabelOrIndexOutOfRange) {
  // clang-format off
  const struct {
    const char *type, *options, *bottoms;
    std::vector<Values> inputs;
    const char* words;
  } cases[] = {
      {"SoftmaxWithLoss", "", "2x2 2", {{0, 0, 0, 0}, {1, 2}}, "label 2 is out of range: there are 2 classes"},
      {"SoftmaxWithLoss", "loss_param { ignore_label: 255 }", "2x2 2", {{0, 0, 0, 0}, {255, -1}}, "label -1 "},
      {"SoftmaxWithLoss", "", "1x2 1", {{0, 0}, {NAN}}, "label NaN"},
      {"Accuracy", "", "1x2 1", {{0, 0}, {NAN}}, "label is NaN"},
      {"HingeLoss", "", "1x2 1", {{0, 0}, {2}}, "label 2 "},
      {"MultinomialLogisticLoss", "", "1x2 1", {{1, 1}, {2}}, "label 2 "},
      {"InfogainLoss", "", "1x2 1 2x2", {{0, 0}, {5}, {1, 0, 0, 1}}, "label 5 "},
      {"Embed", "embed_param { num_output: 2 input_dim: 4 }", "2", {{0, 4}}, "index 4 "},
      {"BatchReindex", "", "2x1 1", {{0, 0}, {2}}, "index 2 "},
      {"Upsample", "", "1x1x1x1 1x1x1x1", {{1}, {4}}, "position 4"},
  };
  // clang-format on
  for (const TestDevice& device : test_devices()) {
    for (const auto& c : cases) {
      const std::string text = layer_text(c.type, c.options, c.bottoms, 1, /*fed=*/true);
      EXPECT_TRUE(is_refused([&] { run(device, text, c.inputs); }, {"layer 'it'", c.words}))
          << device.name << ": " << text;
    }
  }
}

}  // namespace
}  // namespace cortado
