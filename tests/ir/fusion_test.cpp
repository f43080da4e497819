#include "ir/fusion.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "ir/builder.h"

namespace cortado {
namespace {

bool data_gradient_takes_epilogue(const Shape& x, const Shape& weights, const ConvolutionGeometry& geometry) {
  Builder builder("test", {.gpu = true, .precision = Precision::kBf16});
  const Value w = builder.state("w", weights, StateRole::kWeights);
  const Value dy = builder.input("dy", {convolution(builder.input("x", {x}), w, geometry).shape()});
  builder.output("dx", relu(convolution_data_gradient(dy, w, x, geometry)));
  const Program program = std::move(builder).finish();
  return std::ranges::any_of(program.ops, [&](const Op& op) {
    const auto* convolution = op.as<ConvolutionOp>();
    return convolution != nullptr && convolution->kind == ConvolutionOp::Kind::kDataGradient &&
           takes_epilogue(program, op);
  });
}

TEST(Fusion, LinesTakeAnEpilogueIfTheirDilationIsNarrowOrBecomesAWidth) {
  EXPECT_TRUE(data_gradient_takes_epilogue({8, 16, 97}, {16, 16, 3}, {{1}, {4}, {4}}));
  EXPECT_TRUE(data_gradient_takes_epilogue({8, 16, 96}, {16, 16, 3}, {{1}, {16}, {16}}));
  EXPECT_FALSE(data_gradient_takes_epilogue({8, 16, 97}, {16, 16, 3}, {{1}, {16}, {16}}));
}

// Its kernel makes two pixels as one, which an epilogue would take for other channels.
TEST(Fusion, AGradientToWindowsSideBySideTakesNoEpilogue) {
  EXPECT_FALSE(data_gradient_takes_epilogue({2, 16, 12, 20}, {16, 16, 3, 2}, {{1, 2}, {1, 0}, {1, 1}}));
}

TEST(Fusion, NorDoesOneToRowsThatTheFilterSpans) {
  EXPECT_FALSE(data_gradient_takes_epilogue({8, 16, 12, 5}, {16, 16, 3, 5}, {{1, 1}, {1, 0}, {1, 1}}));
  EXPECT_TRUE(data_gradient_takes_epilogue({8, 16, 12, 6}, {16, 16, 3, 5}, {{1, 1}, {1, 0}, {1, 1}}));
}

}  // namespace
}  // namespace cortado
