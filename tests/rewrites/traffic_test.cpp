#include <gtest/gtest.h>

#include "ir/builder.h"
#include "memory/plan.h"

// A training step is mostly moving activations, so these count the reads and writes of them that fusion leaves.
namespace cortado {
namespace {

const Shape kImage{16, 32, 32, 32};
const std::vector<int> kAllButChannels{0, 2, 3};
const ConvolutionGeometry kPlain{{1, 1}, {0, 0}, {1, 1}};

class Traffic : public ::testing::Test {
 protected:
  Value image(const char* name, const Shape& shape = kImage) {
    return builder_.input(name, {shape, DType::kF32, true});
  }
  Value state(const char* name, const Shape& shape) { return builder_.state(name, shape, StateRole::kWeights); }
  void output(const char* name, Value value) { builder_.output(name, value); }
  Value per_channel(const char* name) { return along(builder_.state(name, {kImage[1]}, StateRole::kWeights), 1, 4); }
  // Reads a value as a convolution does, which nothing can be fused into.
  void consume(const char* name, Value x) {
    const Shape filter{1, x.shape()[1], 1, 1};
    builder_.output(name, sum(convolution(x, builder_.state(name, filter, StateRole::kWeights), kPlain)));
  }
  void start_backward() { builder_.set_origin(-1, Stage::kBackward); }

  // How many times the MapOps together read or write a tensor of the image's size.
  int64_t passes_of_maps() {
    const Program program = plan_program(std::move(builder_).finish()).program;
    int64_t bytes = 0;
    for (const Op& op : program.ops) bytes += op.as<MapOp>() != nullptr ? cost_of(program, op).bytes : 0;
    return bytes / (kImage.count() * size_of(DType::kF32));
  }

 private:
  Builder builder_{"test", {.gpu = true, .precision = Precision::kTf32}};
};

TEST_F(Traffic, BatchNormWithScaleAndReluTakesThreeForwardAndFiveBack) {
  const Value x = image("x");
  const Moments m = moments(x, kAllButChannels);
  const Value inverse = rsqrt(m.variance + 1e-5);
  const Value normal = (x - m.mean) * inverse;
  const Value y = relu(normal * per_channel("scale") + per_channel("shift"));
  consume("y", y);

  start_backward();
  const Value dy = relu_gradient(y, image("dy")) * per_channel("scale");
  consume("dx", (dy - mean(dy, kAllButChannels) - normal * mean(dy * normal, kAllButChannels)) * inverse);
  EXPECT_EQ(passes_of_maps(), 3 + 5);
}

TEST_F(Traffic, NestedConcatenationsCopyNothing) {
  const Value pair = concat({relu(image("a")), tanh(image("b"))}, 1);
  consume("all", concat({pair, sigmoid(image("c"))}, 1));
  EXPECT_EQ(passes_of_maps(), 3 * 2);
}

TEST_F(Traffic, ReluBeforeMaxPoolingIsUndoneOnThePooledTensor) {
  const PoolingWindow window{2, 2, 2, 2, 0, 0, 16, 16};
  const Value y = relu(image("x"));
  const Pooled pooled = max_pool(y, window);

  start_backward();
  consume("dx", relu_gradient(y, max_pool_gradient(average_pool(y, window), pooled.taps, kImage, window)));
  // The gradient's three reads and writes are of a quarter of the image each.
  EXPECT_EQ(passes_of_maps(), 2);
}

TEST_F(Traffic, BatchNormBeforeMaxPoolingWorksOnTheWinners) {
  const Shape shape{4, 32, 64, 64};
  const PoolingWindow window{2, 2, 2, 2, 0, 0, 32, 32};
  const Value x = convolution(image("x", shape), state("filter", {32, 32, 7, 7}), {{1, 1}, {3, 3}, {1, 1}});
  const Moments m = moments(x, kAllButChannels);
  const Value y = relu((x - m.mean) * rsqrt(m.variance + 1e-5) * per_channel("scale"));
  const Pooled pooled = max_pool(y, window);
  consume("pooled", pooled.values);

  start_backward();
  const Value dy = relu_gradient(y, max_pool_gradient(image("dy", pooled.values.shape()), pooled.taps, shape, window));
  output("sums", sum(dy * (x - m.mean), kAllButChannels));
  // The statistics read x. All else is on a quarter of it.
  EXPECT_EQ(passes_of_maps(), 2);
}

TEST_F(Traffic, StridedProductsOfOneImageAreUndoneOnThePickedPixels) {
  const Shape shape{2, 64, 64, 64}, filter{64, 64, 1, 1}, picked{2, 64, 32, 32};
  const ConvolutionGeometry strided{{2, 2}, {0, 0}, {1, 1}};
  start_backward();
  const Value dy = convolution_data_gradient(image("a", picked), state("first", filter), shape, strided) +
                   convolution_data_gradient(image("b", picked), state("second", filter), shape, strided);
  consume("dx", relu_gradient(image("y", shape), dy));
  // One Map reads three quarters of the image and writes one.
  EXPECT_EQ(passes_of_maps(), 1);
}

}  // namespace
}  // namespace cortado
