#include <gtest/gtest.h>

#include "ir/builder.h"
#include "ir/primitives.h"

namespace cortado {
namespace {

TEST(ViewOps, AGatherFromAnExactCopyReadsTheOriginalAndGivesFloats) {
  Builder builder("test", {.gpu = true, .precision = Precision::kBf16});
  const Value scores =
      convolution(builder.input("x", {{2, 8, 5, 5}}), builder.input("w", {{16, 8, 1, 1}}), {{1, 1}, {0, 0}, {1, 1}, 1});
  const Value labels = builder.input("labels", {{2, 1, 5, 5}});
  ASSERT_EQ(builder.dtype(scores), DType::kBF16);

  const Value picked = gather(exact(scores), 1, labels);
  EXPECT_EQ(defining_op(picked)->inputs.at(1).buffer, builder.view(scores).buffer);
  EXPECT_EQ(builder.dtype(picked), DType::kF32);
  EXPECT_EQ(builder.dtype(gather(scores, 1, labels)), DType::kBF16);
}

}  // namespace
}  // namespace cortado
