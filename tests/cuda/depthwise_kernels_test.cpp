#include <gtest/gtest.h>

#include "backends/cuda/depthwise/banded_design.h"
#include "backends/cuda/depthwise/design.h"
#include "backends/cuda/depthwise/planar_design.h"
#include "backends/cuda/kernel_compiler.h"

// What can be checked of the depthwise kernels without a GPU. The op table checks their numbers where there is one.
namespace cortado::cuda::depthwise {
namespace {

using Kind = ConvolutionOp::Kind;

kernels::ConvolutionOperands square(Kind kind, DType dtype, int channels, int kernel, int stride = 1) {
  kernels::ConvolutionOperands c{.kind = kind, .dtype = dtype, .result_type = dtype, .images = 2};
  c.x_channels = c.y_channels = c.groups = channels;
  c.taps = kernel * kernel;
  c.rank = 2;
  c.axes[0] = c.axes[1] = {.x = 13, .y = 12 / stride + 1, .kernel = kernel, .stride = stride, .pad = kernel / 2};
  return c;
}

TEST(DepthwiseKernels, CompileInEveryType) {
  for (const auto& c : {square(Kind::kForward, DType::kF32, 8, 3), square(Kind::kDataGradient, DType::kBF16, 7, 7, 2),
                        square(Kind::kWeightGradient, DType::kF16, 58, 13)}) {
    EXPECT_FALSE(compile_kernels(designs_for(c, 132).at(0).parts.at(0).text, 90).empty());
  }
}

TEST(DepthwiseKernels, CoverEveryFilterAndChannelCount) {
  for (const Kind kind : {Kind::kForward, Kind::kDataGradient, Kind::kWeightGradient}) {
    for (int kernel = 3; kernel <= 51; kernel += 2) {
      for (const int stride : {1, 2}) {
        EXPECT_FALSE(designs_for(square(kind, DType::kBF16, 3 * kernel, kernel, stride), 132).empty()) << kernel;
      }
    }
  }
}

TEST(DepthwiseKernels, KnowWhereADataGradientHasGaps) {
  const auto design_at_stride_2 = [](int kernel, int dilation) {
    kernels::ConvolutionOperands c = square(Kind::kDataGradient, DType::kBF16, 8, kernel, 2);
    for (int i = 0; i < 2; ++i) c.axes[i].dilation = dilation, c.axes[i].pad *= dilation;
    const Design design = designs_for(c, 132).at(0);
    return std::pair<int, bool>(design.parts.size(), design.leaves_gaps);
  };
  EXPECT_EQ(design_at_stride_2(3, 1), std::pair(4, false));
  EXPECT_EQ(design_at_stride_2(3, 3), std::pair(4, false));
  EXPECT_EQ(design_at_stride_2(3, 2), std::pair(1, true));
  EXPECT_EQ(design_at_stride_2(1, 1), std::pair(1, true));
}

TEST(DepthwiseKernels, AnExactFitSparesTheProductsWithPadding) {
  kernels::ConvolutionOperands c = square(Kind::kForward, DType::kF32, 512, 31);
  c.images = 64;
  const Design exact = designs_for(c, 132, Fit::kExact).at(0);
  EXPECT_LT(exact.cost, 0.7 * designs_for(c, 132).at(0).cost);
  EXPECT_FALSE(compile_kernels(exact.parts.at(0).text, 90).empty());
}

constexpr int kAmpereSharedBytes = 99 << 10, kHopperSharedBytes = 227 << 10;

TEST(BandedKernels, CompileForAmpere) {
  for (const auto& c : {square(Kind::kForward, DType::kBF16, 8, 7), square(Kind::kDataGradient, DType::kF16, 40, 13),
                        square(Kind::kWeightGradient, DType::kBF16, 32, 13)}) {
    EXPECT_FALSE(compile_kernels(banded::designs_for(c, 132, kAmpereSharedBytes).at(0).text, 80).empty());
  }
}

TEST(BandedKernels, CoverLargeFiltersWithinTheCardsSharedMemory) {
  for (const Kind kind : {Kind::kForward, Kind::kDataGradient, Kind::kWeightGradient}) {
    for (int kernel = 5; kernel <= 31; kernel += 2) {
      const kernels::ConvolutionOperands c = square(kind, DType::kBF16, 24, kernel);
      EXPECT_FALSE(banded::designs_for(c, 132, kHopperSharedBytes).empty()) << kernel;
      for (const banded::Design& design : banded::designs_for(c, 132, kAmpereSharedBytes)) {
        EXPECT_LE(design.shared_bytes, kAmpereSharedBytes) << kernel;
      }
    }
  }
}

TEST(PlanarKernels, CompileForAmpere) {
  for (const auto& c : {square(Kind::kForward, DType::kBF16, 8, 7), square(Kind::kDataGradient, DType::kF16, 40, 13, 2),
                        square(Kind::kWeightGradient, DType::kBF16, 32, 13)}) {
    EXPECT_FALSE(compile_kernels(planar::designs_for(c, 132, 16 << 20).at(0).text, 80).empty());
  }
}

TEST(PlanarKernels, TakeCubesForAVolume) {
  for (const Kind kind : {Kind::kForward, Kind::kWeightGradient}) {
    kernels::ConvolutionOperands c = square(kind, DType::kBF16, 32, 7);
    c.images = 32, c.rank = 3, c.taps *= 7;
    c.axes[0] = c.axes[1] = c.axes[2] = {.x = 32, .y = 32, .kernel = 7, .pad = 3};
    const planar::Design design = planar::designs_for(c, 132, 256 << 20).at(0);
    EXPECT_NE(design.text.find("kRunPlanes = 2, kRunRows = 2, kRunColumns = 2"), std::string::npos);
    EXPECT_FALSE(compile_kernels(design.text, 80).empty());
  }
}

// Boxes would suit the image, but their many products would not fit the shared memory.
TEST(PlanarKernels, CompileForALongFilterOnANarrowImage) {
  kernels::ConvolutionOperands c = square(Kind::kWeightGradient, DType::kBF16, 64, 51);
  c.images = 64, c.taps = 51;
  c.axes[0] = {.x = 8, .y = 8};
  c.axes[1].x = c.axes[1].y = 2;
  const std::vector<planar::Design> designs = planar::designs_for(c, 132, 64 << 20);
  ASSERT_FALSE(designs.empty());
  for (const planar::Design& design : designs) EXPECT_FALSE(compile_kernels(design.text, 80).empty());
}

TEST(PlanarKernels, StayWithinTheScratch) {
  for (const Kind kind : {Kind::kForward, Kind::kDataGradient, Kind::kWeightGradient}) {
    kernels::ConvolutionOperands c = square(kind, DType::kBF16, 24, 13);
    c.images = 200;
    EXPECT_TRUE(planar::designs_for(c, 132, 4 << 10).empty());
    for (int64_t scratch = 512 << 10; scratch <= 16 << 20; scratch *= 2) {
      const planar::Design design = planar::designs_for(c, 132, scratch).at(0);
      EXPECT_LE(design.input_bytes + design.output_bytes + design.filter_bytes, scratch);
    }
  }
}

}  // namespace
}  // namespace cortado::cuda::depthwise
