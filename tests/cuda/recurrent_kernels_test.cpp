#include <gtest/gtest.h>

#include "backends/cuda/kernel_compiler.h"
#include "backends/cuda/recurrent/design.h"
#include "backends/cuda/recurrent/wide.h"
#include "cuda/hopper_compiling.h"

// What can be checked of the recurrent kernels without a GPU. The op table checks their numbers where there is one.
namespace cortado::cuda::recurrent {
namespace {

TEST(RecurrentKernels, CompileInEveryType) {
  for (const Problem& problem :
       {Problem{DType::kBF16, false, false, 4, 256, 64}, Problem{DType::kF32, false, true, 4, 64, 3},
        Problem{DType::kF16, false, true, 1, 328, 9}}) {
    EXPECT_FALSE(compile_kernels(persistent_text(problem, persistent_designs(problem, 132).at(0)), 80).empty());
    EXPECT_FALSE(compile_kernels(stepwise_text(problem), 90).empty());
  }
}

TEST(RecurrentKernels, WideOnesCompileForHopper) {
  for (const Problem& problem :
       {Problem{DType::kBF16, false, false, 4, 1000, 256}, Problem{DType::kF16, false, true, 4, 640, 200},
        Problem{DType::kF32, false, false, 4, 512, 128}, Problem{DType::kF32, false, true, 4, 1024, 64}}) {
    const std::vector<WideDesign> designs = wide_designs(problem, 132);
    ASSERT_FALSE(designs.empty());
    for (const WideDesign& design : designs) expect_compiles_for_hopper(wide_text(problem, design));
  }
}

TEST(RecurrentKernels, WideOnesFitTheCardAndCoverAllUnitsAndStreams) {
  int designs = 0;
  for (int units = 8; units <= 3000; units += 56) {
    for (const int streams : {1, 13, 129, 256, 5000}) {
      for (const bool gradient : {false, true}) {
        for (const WideDesign& design : wide_designs({DType::kBF16, false, gradient, 4, units, streams}, 114)) {
          EXPECT_LE(design.teams * design.team_blocks, 114);
          EXPECT_LE(design.shared_bytes, 226 << 10);
          EXPECT_GE(design.team_blocks * design.block_units, units);
          EXPECT_GE(design.teams * design.chains * design.streams, streams);
          EXPECT_LT((design.teams - 1) * design.chains * design.streams, streams);
          ++designs;
        }
      }
    }
  }
  EXPECT_GT(designs, 200);
}

// Blocks that wait for each other must all be on the card at once.
TEST(RecurrentKernels, NeedNoMoreBlocksThanTheCardHasMultiprocessors) {
  int designs = 0;
  for (const int multiprocessors : {7, 46, 132}) {
    for (int units = 8; units <= 2048; units += 88) {
      for (const int streams : {1, 13, 256, 5000}) {
        for (const Design& design :
             persistent_designs({DType::kBF16, false, true, 4, units, streams}, multiprocessors)) {
          EXPECT_LE(design.teams * design.team_blocks, multiprocessors);
          EXPECT_LE(design.streams * design.block_units, 2 * kThreads);
          ++designs;
        }
      }
    }
  }
  EXPECT_GT(designs, 200);
}

TEST(RecurrentKernels, HoldTheWeightsOfAThousandUnitsOnALargeCard) {
  for (const DType dtype : {DType::kBF16, DType::kF32}) {
    for (const bool gradient : {false, true}) {
      EXPECT_FALSE(persistent_designs({dtype, false, gradient, 4, 1024, 8}, 132).empty());
      EXPECT_TRUE(persistent_designs({dtype, false, gradient, 4, 1024, 8}, 20).empty());
    }
  }
}

TEST(RecurrentKernels, LeaveTheTensorCoresAloneInFp32) {
  EXPECT_TRUE(persistent_designs({DType::kF32, /*is_exact=*/true, false, 4, 64, 8}, 132).empty());
}

}  // namespace
}  // namespace cortado::cuda::recurrent
