#include "backends/cpu/vectors.h"

#include <gtest/gtest.h>

namespace cortado::cpu {
namespace {

// The compiler makes wide vectors of narrow ones, so every width runs on any processor.
template <int kLanes>
void expect_transposed() {
  typename VectorOf<kLanes>::Type rows[kLanes];
  for (int i = 0; i < kLanes * kLanes; ++i) rows[i / kLanes][i % kLanes] = static_cast<float>(i);
  transpose_square(rows);
  for (int i = 0; i < kLanes * kLanes; ++i) EXPECT_EQ(rows[i % kLanes][i / kLanes], i) << kLanes << " lanes";
}

TEST(Vectors, SquaresOfEveryWidthAreTransposed) {
  expect_transposed<4>();
  expect_transposed<8>();
  expect_transposed<16>();
}

}  // namespace
}  // namespace cortado::cpu
