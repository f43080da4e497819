#include "memory/workspace.h"

#include <gtest/gtest.h>

#include "ir/builder.h"

namespace cortado {
namespace {

const Shape kImages{64, 24, 28, 28, 28};

int64_t depthwise_workspace_bytes(int64_t kernel) {
  Builder builder("test", {.gpu = true, .precision = Precision::kBf16});
  const auto each = [](int64_t value) { return std::vector<int64_t>(3, value); };
  const Value x = builder.input("x", {kImages}), weights = builder.input("w", {{24, 1, kernel, kernel, kernel}});
  builder.output("y", convolution(x, weights, {each(1), each(kernel / 2), each(1), 24}));
  Program program = std::move(builder).finish();
  add_workspaces(program);
  for (const Op& op : program.ops) {
    if (op.as<ConvolutionOp>() != nullptr) return program.buffers[op.workspace].bytes();
  }
  return -1;
}

TEST(Workspace, OnlyTheLargestDepthwiseFiltersGetRoomForCopiesOfTheirImages) {
  const int64_t usual = depthwise_workspace_bytes(3), image_bytes = 2 * kImages.count();
  EXPECT_EQ(depthwise_workspace_bytes(5), usual);
  EXPECT_EQ(depthwise_workspace_bytes(7), usual + 2 * image_bytes);
}

}  // namespace
}  // namespace cortado
