#include "backends/cuda/hopper/tapwise.h"

#include <gtest/gtest.h>

#include <set>
#include <tuple>

#include "backends/cuda/hopper/tapwise_design.h"
#include "cuda/hopper_compiling.h"

// What can be checked of the tapwise kernels without a GPU. The op table checks their numbers where there is one.
namespace cortado::cuda::hopper {
namespace {

using Kind = ConvolutionOp::Kind;
using Pairs = std::multiset<std::tuple<int, int, int>>;  // a place in x, one in y, and the tap between them

constexpr Resources kCard{.multiprocessors = 132, .scratch_bytes = int64_t{20} << 20};

kernels::ConvolutionOperands atrous(Kind kind, DType dtype, int dilation) {
  kernels::ConvolutionOperands c{.kind = kind, .dtype = dtype, .result_type = dtype, .images = 8};
  c.x_channels = 512, c.y_channels = 256, c.taps = 9, c.rank = 2;
  c.axes[0] = c.axes[1] = {.x = 65, .y = 65, .kernel = 3, .pad = dilation, .dilation = dilation};
  return c;
}

void add_if_inside(Pairs& pairs, const TapAxis& axis, int x, int y, int tap) {
  if (x >= 0 && x < axis.x && y >= 0 && y < axis.y) pairs.emplace(x, y, tap);
}

Pairs fetched_for_results(const TapAxis& axis, bool is_turned) {
  Pairs pairs;
  const int lattices = ResultBox::lattices(axis, is_turned);
  for (int index = 0; index < lattices * ResultBox::in_lattice(axis, is_turned); ++index) {
    const ResultBox box(axis, is_turned, index % lattices, index / lattices);
    for (int tap = 0; tap < axis.taps; ++tap) {
      const int x = is_turned ? box.first : box.first_input(tap), y = is_turned ? box.first_input(tap) : box.first;
      for (int i = 0; i < axis.in_box && box.meets(tap); ++i)
        add_if_inside(pairs, axis, x + i * axis.stride, y + i, tap);
    }
  }
  return pairs;
}

Pairs fetched_for_weights(const TapAxis& axis) {
  Pairs pairs;
  for (int tap = 0; tap < axis.taps; ++tap) {
    const Stretch stretch(axis, tap);
    for (int box = 0; box < stretch.boxes; ++box) {
      for (int i = 0; i < axis.in_box; ++i) {
        add_if_inside(pairs, axis, stretch.in_x(box) + i * axis.stride, stretch.in_y(box) + i, tap);
      }
    }
  }
  return pairs;
}

void expect_each_pair_once(const TapAxis& axis) {
  SCOPED_TRACE(testing::PrintToString(std::tie(axis.x, axis.taps, axis.stride, axis.pad, axis.dilation, axis.in_box)));
  Pairs all;
  for (int y = 0; y < axis.y; ++y) {
    for (int tap = 0; tap < axis.taps; ++tap) {
      add_if_inside(all, axis, y * axis.stride + tap * axis.dilation - axis.pad, y, tap);
    }
  }
  ASSERT_EQ(fetched_for_results(axis, /*is_turned=*/false), all);
  ASSERT_EQ(fetched_for_results(axis, /*is_turned=*/true), all);
  ASSERT_EQ(fetched_for_weights(axis), all);
}

TEST(TapwiseKernels, BringEachPairOfPixelsTogetherOnce) {
  for (int index = 0; index < 13 * 4 * 4 * 8 * 6 * 5 && !HasFailure(); ++index) {
    int rest = index;
    const auto next = [&](int count) { return std::exchange(rest, rest / count) % count + 1; };
    TapAxis axis{next(13), 0, next(4), next(4), next(8) - 1, next(6), next(5)};
    const int room = axis.x + 2 * axis.pad - (axis.taps - 1) * axis.dilation - 1;
    axis.y = room / axis.stride + 1;
    if (room >= 0) expect_each_pair_once(axis);
  }
}

TEST(TapwiseKernels, CompileInEveryShapeAndDirection) {
  const kernels::ConvolutionOperands problems[] = {
      atrous(Kind::kForward, DType::kBF16, 12), atrous(Kind::kDataGradient, DType::kF16, 12),
      atrous(Kind::kDataGradient, DType::kF32, 12), atrous(Kind::kWeightGradient, DType::kBF16, 12)};
  for (const kernels::ConvolutionOperands& c : problems) {
    const std::vector<KernelSource> sources = tapwise_sources(c, kCard);
    ASSERT_EQ(sources.size(), kTapwiseShapes);
    for (const KernelSource& source : sources) expect_compiles_for_hopper(source.texts.at(0));
  }
}

TEST(TapwiseKernels, LeaveOutThePaddingOfAWideDilation) {
  for (const Kind kind : {Kind::kForward, Kind::kDataGradient, Kind::kWeightGradient}) {
    const auto cycles = [&](int dilation) {
      return tapwise_designs(atrous(kind, DType::kBF16, dilation), kCard).at(0).cycles;
    };
    EXPECT_LT(cycles(36), 0.6 * cycles(1));
  }
}

TEST(TapwiseKernels, GiveTheMiddleTapMorePartsWithinTheScratch) {
  const kernels::ConvolutionOperands c = atrous(Kind::kWeightGradient, DType::kBF16, 36);
  const TapwiseDesign design = tapwise_designs(c, kCard).at(0);
  EXPECT_GT(design.parts.at(4), 2 * design.parts.at(0));
  EXPECT_LE(design.scratch_bytes, kCard.scratch_bytes);
  EXPECT_EQ(tapwise_designs(c, {.multiprocessors = 132, .scratch_bytes = 0}).at(0).parts, std::vector(9, 1));
}

}  // namespace
}  // namespace cortado::cuda::hopper
