#include "backends/cpu/crowding.h"

#include <gtest/gtest.h>

namespace cortado::cpu {
namespace {

TEST(Crowding, PausesGrowWhileTheCoresAreSharedAndEndWhenTheyAreFree) {
  const struct {
    double waiting_share;
    int pause;
  } looks[] = {{0.05, 0}, {0.5, 1}, {0.5, 2}, {0.4, 4}, {0.9, 8}, {0.5, 16}, {0.5, 16}, {0.1, 0}, {0.5, 1}};
  CrowdingPolicy policy;
  for (const auto& look : looks) EXPECT_EQ(policy.pause_after(look.waiting_share).count(), look.pause);
}

}  // namespace
}  // namespace cortado::cpu
