#include "solver/health/data_wait.h"

#include <gtest/gtest.h>

namespace cortado {
namespace {

TEST(DataWait, CountsOnlyTheTimeThatTheDeviceIsIdle) {
  const struct {
    const char* why;
    double feed, other, share;  // a pass alone takes 0.01
  } cases[] = {
      {"a CPU waits, then works", 0.01, 0.01, 0.5},
      {"a GPU works while the host waits", 0.04, 0, 0.75},
      {"a GPU that is kept busy all the same", 0.009, 0.001, 0},
      {"a slow step is not the data's fault", 0, 0.05, 0},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    DataWait wait;
    while (wait.wants_lone_pass()) wait.record(c.feed, 0.01);
    for (int i = 0; i < 100; ++i) wait.record(c.feed, c.other);
    EXPECT_NEAR(wait.idle_share(), c.share, 1e-6);
  }
}

}  // namespace
}  // namespace cortado
