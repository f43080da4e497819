#include "backends/cuda/on_demand.h"

#include <gtest/gtest.h>

#include <cmath>

namespace cortado::cuda {
namespace {

TEST(OnDemand, AFamilyFindsItsDesignsOnceAndPassesOverMissingOnes) {
  int searches = 0;
  std::vector<int> requested;
  Family family;
  {
    const OnDemand<int> designs([&] { return ++searches, std::vector{10, 20}; });
    family = designs.family("few", 3, [](int design) { return Launch{.kernel = std::to_string(design)}; });
    designs.leave_for_second_round(
        family, [](int design) { return static_cast<float>(design); },
        [&](int design) { requested.push_back(design); });
  }
  EXPECT_EQ(family.size(), 3);
  EXPECT_EQ(family.most_tried, 3);
  EXPECT_EQ(searches, 0);

  EXPECT_EQ(family.build(1).value_or(Launch{}).kernel, "20");
  EXPECT_FALSE(family.build(2));
  EXPECT_EQ(family.expected_milliseconds(0), 10);
  EXPECT_TRUE(std::isinf(family.expected_milliseconds(2)));
  for (const int index : {-1, 1, 2}) family.request(index);
  EXPECT_EQ(requested, std::vector{20});
  EXPECT_EQ(searches, 1);
}

}  // namespace
}  // namespace cortado::cuda
