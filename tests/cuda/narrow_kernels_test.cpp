#include <gtest/gtest.h>

#include "backends/cuda/kernel_compiler.h"
#include "backends/cuda/narrow/search.h"
#include "ir/narrow_groups.h"

// What can be checked of the narrow kernels without a GPU. The op table checks their numbers where there is one.
namespace cortado::cuda::narrow {
namespace {

using Kind = ConvolutionOp::Kind;

constexpr Resources kAmpere{84, 99 << 10, 8 << 20};

struct Cube {
  int rank, size, channels, filters, kernel, stride = 1, groups = 1;

  kernels::ConvolutionOperands operands(Kind kind, DType dtype, int images = 8) const {
    kernels::ConvolutionOperands c{.kind = kind, .dtype = dtype, .result_type = dtype, .images = images};
    c.x_channels = channels, c.y_channels = filters, c.groups = groups, c.rank = rank;
    for (int i = 0; i < rank; ++i) c.axes[i] = {size, (size - 1) / stride + 1, kernel, stride, kernel / 2};
    return c;
  }

  bool stays_in_groups() const {
    const auto each = [&](int value) { return std::vector<int64_t>(rank, value); };
    return has_narrow_groups({.gpu = true, .precision = Precision::kTf32},
                             Shape{filters, channels / groups}.append(Shape(each(kernel))),
                             {each(stride), each(kernel / 2), each(1), groups});
  }
};

TEST(NarrowKernels, CompileForAmpere) {
  const Cube grouped{2, 28, 80, 160, 3, 2, 4}, volume{3, 12, 16, 24, 3};
  for (const auto& c :
       {grouped.operands(Kind::kForward, DType::kF16), grouped.operands(Kind::kDataGradient, DType::kF32),
        volume.operands(Kind::kWeightGradient, DType::kBF16), volume.operands(Kind::kWeightGradient, DType::kF32)}) {
    EXPECT_FALSE(compile_kernels(designs_for(c, kAmpere).at(0).text(), 80).empty());
  }
}

TEST(NarrowKernels, SplitALongSumOverFewPixelsIfThereIsRoom) {
  const kernels::ConvolutionOperands c = Cube{2, 14, 1024, 16, 3}.operands(Kind::kForward, DType::kBF16, 1);
  const Design design = designs_for(c, kAmpere).at(0);
  EXPECT_GT(design.sizes.splits, 1);
  EXPECT_FALSE(compile_kernels(design.text(), 80).empty());
  const int64_t weight_bytes = int64_t{2} * 1024 * 16 * 9;
  for (const Design& each : designs_for(c, {84, 99 << 10, weight_bytes})) EXPECT_EQ(each.sizes.splits, 1);
  EXPECT_TRUE(designs_for(c, {84, 99 << 10, weight_bytes - 1}).empty());
}

void expect_to_fit(const kernels::ConvolutionOperands& c) {
  const std::vector<Design> designs = designs_for(c, kAmpere);
  EXPECT_FALSE(designs.empty());
  for (const Design& design : designs) {
    EXPECT_LE(design.shared_bytes(), kAmpere.shared_bytes);
    EXPECT_LE(design.fragment_bytes() + design.partial_bytes(), kAmpere.scratch_bytes);
    EXPECT_LE(design.sizes.parts, design.tiles);
  }
}

// cuDNN, to which they would fall, can take a thousand times as long.
TEST(NarrowKernels, CoverTheGroupsThatTheBuilderLeavesWhole) {
  int covered = 0;
  for (const int rank : {1, 2, 3}) {
    for (const auto& [depth, filters] : {std::pair{8, 8}, {10, 14}, {20, 40}, {30, 62}, {32, 64}}) {
      for (int kernel = 3; kernel <= 11; ++kernel) {
        for (const int stride : {1, 2}) {
          const Cube cube{rank, 23, 8 * depth, 8 * filters, kernel, stride, 8};
          if (!cube.stays_in_groups()) continue;
          SCOPED_TRACE(testing::Message() << rank << " axes, " << depth << " deep, " << kernel << '/' << stride);
          ++covered;
          for (const Kind kind : {Kind::kForward, Kind::kDataGradient, Kind::kWeightGradient}) {
            for (const DType dtype : {DType::kBF16, DType::kF32}) expect_to_fit(cube.operands(kind, dtype));
          }
        }
      }
    }
  }
  EXPECT_GT(covered, 100);
}

}  // namespace
}  // namespace cortado::cuda::narrow
