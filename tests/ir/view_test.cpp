#include "ir/view.h"

#include <gtest/gtest.h>

namespace cortado {
namespace {

TEST(View, ReshapesWithoutACopyOnlyWhereStepsStayEven) {
  const View image = dense_view(0, {2, 3, 4, 5}, channels_last(4));
  const struct {
    const char* why;
    Shape shape;
    std::optional<Strides> strides;
  } cases[] = {
      {"joins rows and columns", {2, 3, 20}, Strides{60, 1, 3}},
      {"splits an axis", {2, 3, 2, 2, 5}, Strides{60, 1, 30, 15, 3}},
      {"adds axes of size 1", {2, 1, 3, 4, 5, 1}, Strides{60, 0, 1, 15, 3, 0}},
      {"cannot join channels with rows", {2, 60}, std::nullopt},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    const std::optional<View> view = reshape_view(image, c.shape);
    EXPECT_EQ(view ? std::optional(view->strides) : std::nullopt, c.strides);
  }
}

TEST(View, ComposesAReaderWithWhatTheWriterRead) {
  const View written = dense_view(0, {4, 6}, row_major(2));
  const View transposed = dense_view(1, {4, 6}, {1, 0});
  const View by_column{1, 0, {4, 6}, {0, 1}};
  const struct {
    const char* why;
    View reader, other;
    std::optional<View> composed;
  } cases[] = {
      {"a slice", {0, 8, {2, 3}, {6, 1}}, transposed, View{1, 9, {2, 3}, {1, 4}}},
      {"a broadcast row", {0, 6, {5, 6}, {0, 1}}, by_column, View{1, 0, {5, 6}, {0, 1}}},
      {"flattening what is laid out alike",
       {0, 0, {24}, {1}},
       dense_view(1, {4, 6}, row_major(2)),
       View{1, 0, {24}, {1}}},
      {"flattening across a transpose", {0, 0, {24}, {1}}, transposed, std::nullopt},
      {"a run that wraps into the next row", {0, 4, {4}, {1}}, by_column, std::nullopt},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    EXPECT_TRUE(compose_views(c.reader, written, c.other) == c.composed);
  }
}

}  // namespace
}  // namespace cortado
