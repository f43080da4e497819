// The forms that the Builder gives convolutions and products for a GPU. The op table checks their numbers.
#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/convolution_operands.h"

namespace cortado {
namespace {

using Shapes = std::vector<Shape>;

// Those of the ops that a convolution with a square filter and padding becomes.
Shapes weights_of(Precision precision, const Shape& x, const Shape& weights) {
  Builder builder("test", {.gpu = true, .precision = precision});
  const int64_t pad = weights[2] / 2;
  builder.output("y", convolution(builder.input("x", {x}), builder.input("w", {weights}),
                                  {{1, 1}, {pad, pad}, {1, 1}, x[1] / weights[1]}));
  Shapes shapes;
  for (const Op& op : std::move(builder).finish().ops) {
    if (op.as<ConvolutionOp>() != nullptr) shapes.push_back(convolution_operands(op).weights.shape);
  }
  return shapes;
}

// The rows, the terms and the columns of the op that a product becomes.
Shape sizes_of_product(const Shape& a, const Shape& b) {
  Builder builder("test", {.gpu = true, .precision = Precision::kBf16});
  builder.output("y", matmul(builder.input("a", {a}), builder.input("b", {b})));
  for (const Op& op : std::move(builder).finish().ops) {
    if (op.as<MatmulOp>() != nullptr) return {op.inputs[0].shape[1], op.inputs[0].shape[2], op.inputs[1].shape[2]};
  }
  return {};
}

TEST(ProductOps, AFewNarrowGroupsStayOneOpWhereEveryCardHasKernelsForThem) {
  const Shape x{8, 192, 128, 128}, weights{192, 24, 5, 5};
  EXPECT_EQ(weights_of(Precision::kBf16, x, weights), Shapes{weights});
  EXPECT_EQ(weights_of(Precision::kTf32, x, weights), Shapes{weights});
  EXPECT_EQ(weights_of(Precision::kFp16, x, weights), Shapes(8, weights.with(0, 24)));
  EXPECT_EQ(weights_of(Precision::kBf16, {8, 192, 4, 4}, weights), Shapes{weights.with(1, 192)});
}

TEST(ProductOps, ASmallImageIsFoldedOnlyUnderManyLargeFilters) {
  EXPECT_EQ(weights_of(Precision::kBf16, {8, 3, 32, 32}, {128, 3, 7, 7}), (Shapes{{128, 24, 7, 1}}));
  EXPECT_EQ(weights_of(Precision::kBf16, {8, 3, 32, 32}, {32, 3, 5, 5}), (Shapes{{32, 3, 5, 5}}));
}

TEST(ProductOps, AThinProductIsPaddedUnlessThatCopiesItsLargeMatrix) {
  EXPECT_EQ(sizes_of_product({4096, 2048}, {2048, 2}), (Shape{4096, 2048, 8}));
  EXPECT_EQ(sizes_of_product({4096, 2047}, {2047, 2}), (Shape{4096, 2047, 2}));
  EXPECT_EQ(sizes_of_product({64, 512}, {512, 2}), (Shape{64, 512, 2}));
}

}  // namespace
}  // namespace cortado
