#include "cortado/shape.h"

#include <gtest/gtest.h>

#include "cortado/error.h"

namespace cortado {
namespace {

TEST(Shape, CountsNegativeAxesFromTheEnd) {
  const Shape shape{2, 3, 4};
  EXPECT_EQ(shape[-1], 4);
  EXPECT_EQ(shape.split_at(-2).second, (Shape{3, 4}));
  EXPECT_THROW(shape.canonical_axis(3), UserError);
  EXPECT_THROW(shape.canonical_axis(-4), UserError);
}

TEST(Shape, IsTheSameAtEveryRank) {
  Shape grown;
  std::vector<int64_t> dims;
  for (int rank = 1; rank <= Shape::kMaxAxes; ++rank) {
    const Shape before = grown;
    grown = grown.append(rank);
    dims.push_back(rank);
    EXPECT_EQ(grown.to_vector(), dims);
    EXPECT_EQ(grown, Shape(dims));
    EXPECT_EQ(grown.sub(0, rank - 1), before);
    EXPECT_NE(grown.with(-1, 0), grown);
    EXPECT_NE(before.append(0), before);
  }
}

TEST(Shape, CountDoesNotOverflow) {
  EXPECT_EQ(Shape{}.count(), 1);
  EXPECT_EQ((Shape{1LL << 40, 1LL << 40}).count(), INT64_MAX);
  EXPECT_EQ((Shape{1LL << 40, 1LL << 40, 0}).count(), 0);
}

}  // namespace
}  // namespace cortado
