#include <gtest/gtest.h>

#include <set>

#include "backends/cuda/hopper/kernel_source.h"
#include "backends/cuda/hopper/outer_products.h"
#include "cuda/hopper_compiling.h"

// What can be checked of Hopper's convolutions without a GPU. The op table checks their numbers where there is one.
namespace cortado::cuda::hopper {
namespace {

using Kind = ConvolutionOp::Kind;

constexpr Resources kCard{.multiprocessors = 132, .scratch_bytes = int64_t{20} << 20};

kernels::ConvolutionOperands square(Kind kind, DType dtype, int size, int x_channels, int y_channels, int kernel) {
  kernels::ConvolutionOperands c{.kind = kind, .dtype = dtype, .result_type = dtype, .images = 64};
  c.x_channels = x_channels;
  c.y_channels = y_channels;
  c.taps = kernel * kernel;
  c.rank = 2;
  c.axes[0] = c.axes[1] = {.x = size, .y = size, .kernel = kernel, .pad = kernel / 2};
  return c;
}

kernels::ConvolutionOperands cube(Kind kind, DType dtype, int channels) {
  kernels::ConvolutionOperands c = square(kind, dtype, 16, channels, channels, 3);
  c.axes[c.rank++] = c.axes[0];
  c.taps *= 3;
  return c;
}

TEST(HaloKernels, CompileInEveryType) {
  for (const auto& c :
       {square(Kind::kForward, DType::kF32, 64, 64, 64, 11), square(Kind::kDataGradient, DType::kBF16, 56, 64, 64, 3),
        square(Kind::kWeightGradient, DType::kF32, 64, 64, 64, 7),
        square(Kind::kWeightGradient, DType::kF32, 56, 64, 64, 3),
        square(Kind::kWeightGradient, DType::kF16, 56, 128, 32, 3), cube(Kind::kForward, DType::kBF16, 32),
        cube(Kind::kWeightGradient, DType::kF32, 16)}) {
    const std::optional<KernelSource> source = source_for(c, kCard);
    ASSERT_TRUE(source);
    expect_compiles_for_hopper(source->texts.at(0));
  }
}

TEST(HaloKernels, SplitOnlyTheSumsOfFewTiles) {
  kernels::ConvolutionOperands c = square(Kind::kForward, DType::kBF16, 28, 512, 64, 3);
  EXPECT_FALSE(source_for(c, kCard, Variant::kSplitSums));
  c.images = 1;
  const std::optional<KernelSource> source = source_for(c, kCard, Variant::kSplitSums);
  ASSERT_TRUE(source);
  expect_compiles_for_hopper(source->texts.at(0));
  EXPECT_FALSE(source_for(c, {.multiprocessors = 132, .scratch_bytes = 700 << 10}, Variant::kSplitSums));
  c.dtype = c.result_type = DType::kF32;
  expect_compiles_for_hopper(source_for(c, kCard, Variant::kSplitSums).value().texts.at(0));
}

TEST(HaloKernels, OnlyASmallWeightGradientFitsHalfTheCard) {
  constexpr Resources kHalf{.multiprocessors = 66, .scratch_bytes = int64_t{256} << 20};
  const auto blocks = [&](const kernels::ConvolutionOperands& c) {
    return source_for(c, kHalf).value_or(KernelSource{}).blocks;
  };
  const int few = blocks(square(Kind::kWeightGradient, DType::kBF16, 16, 32, 128, 3));
  EXPECT_TRUE(few > 33 && few <= 66) << few;
  EXPECT_GT(blocks(cube(Kind::kWeightGradient, DType::kBF16, 512)), 66);
}

TEST(OuterProducts, CompileForAWideDilation) {
  kernels::ConvolutionOperands c = square(Kind::kWeightGradient, DType::kF32, 41, 512, 1024, 3);
  c.axes[0].dilation = c.axes[1].dilation = c.axes[0].pad = c.axes[1].pad = 12;
  const std::optional<KernelSource> source = outer_products_source(c, kCard);
  ASSERT_TRUE(source);
  expect_compiles_for_hopper(source->texts.at(0));
}

TEST(HaloKernels, HaveRoomForEveryFilterUpToTheLargest) {
  for (const Kind kind : {Kind::kForward, Kind::kWeightGradient}) {
    for (int kernel = 2; kernel <= 11; ++kernel) {
      for (const int size : {5, 64}) {
        EXPECT_TRUE(source_for(square(kind, DType::kF32, size, 64, 64, kernel), kCard)) << kernel << " on " << size;
      }
    }
  }
}

TEST(HaloKernels, DeclineWhatTheyDoNotCover) {
  using Change = void (*)(kernels::ConvolutionOperands&);
  const std::pair<const char*, Change> changes[] = {
      {"a stride of 3", [](auto& c) { c.axes[1].stride = 3; }},
      {"a dilation of 9", [](auto& c) { c.axes[0].dilation = 9; }},
      {"four axes", [](auto& c) { c.rank = 4; }},
      {"a stride across planes", [](auto& c) { c.rank = 3, c.axes[0].stride = 2; }},
      {"a filter of 13 columns", [](auto& c) { c.axes[1].kernel = 13; }},
      {"channels that do not fill vectors", [](auto& c) { c.y_channels = 60; }},
  };
  for (const Kind kind : {Kind::kForward, Kind::kDataGradient, Kind::kWeightGradient}) {
    const kernels::ConvolutionOperands covered = square(kind, DType::kBF16, 56, 64, 64, 3);
    EXPECT_TRUE(source_for(covered, kCard));
    EXPECT_FALSE(source_for(covered, {.multiprocessors = 132, .scratch_bytes = 4096}));
    for (const auto& [why, change] : changes) {
      kernels::ConvolutionOperands c = covered;
      change(c);
      EXPECT_FALSE(source_for(c, kCard)) << why;
    }
  }
}

TEST(HaloKernels, AreFewForImagesOfManySizes) {
  std::set<std::string> texts;
  for (int size = 8; size < 300; ++size) {
    for (const Kind kind : {Kind::kForward, Kind::kDataGradient, Kind::kWeightGradient}) {
      texts.insert(source_for(square(kind, DType::kF32, size, 64, 64, 3), kCard).value_or(KernelSource{}).texts.at(0));
    }
  }
  EXPECT_LE(texts.size(), 12);
}

}  // namespace
}  // namespace cortado::cuda::hopper
