#include "ranks/local_processes.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

namespace cortado {
namespace {

// Runs the test `LocalRanks.Act` of this program as three ranks. Returns their error, if any.
std::string run_three(const std::string& ticket) {
  try {
    run_local_ranks(3, "/proc/self/exe",
                    {"ranks_test", "--gtest_filter=*.DISABLED_Act", "--gtest_also_run_disabled_tests"}, ticket);
  } catch (const UserError& error) {
    return error.what();
  }
  return "";
}

const std::string kBytes("a \0\xff\n", 5);

// No test, but what the ranks do. The ticket tells them.
TEST(LocalRanks, DISABLED_Act) {
  const std::optional<LocalRank> local = LocalRank::from_environment();
  ASSERT_TRUE(local && local->size == 3);
  const std::string& part = local->ticket;
  if (part == kBytes) return;
  if (part == "all fail" || (part == "one fails" && local->rank == 2)) {
    local->fail(UserError(Location{"net.prototxt", 3, 4}, "no {{}} good").hint("mend it"));
  }
  if (part == "one is killed" && local->rank == 1) kill(getpid(), SIGKILL);
  if (part == "one exits" && local->rank == 1) _exit(5);
  if (part == "the parent is signalled" && local->rank == 2) kill(getppid(), SIGTERM);
  std::this_thread::sleep_for(std::chrono::minutes(1));
}

TEST(LocalRanks, EndTogetherWithOneError) {
  const struct {
    std::string part, error;
  } cases[] = {
      {kBytes, ""},
      {"one fails", "net.prototxt:3:4: error: no {} good\n  hint: mend it"},
      {"all fail", "net.prototxt:3:4: error: no {} good\n  hint: mend it"},
      {"one is killed", "error: rank 1 was ended by signal 9"},
      {"one exits", "error: rank 1 ended with status 5"},
      {"the parent is signalled", "error: rank 0 was ended by signal 15"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.part);
    const auto began = std::chrono::steady_clock::now();
    const std::string error = run_three(c.part);
    EXPECT_EQ(error.substr(0, c.error.size()), c.error);
    EXPECT_EQ(error.empty(), c.error.empty());
    EXPECT_LT(std::chrono::steady_clock::now() - began, std::chrono::seconds(30));
  }
}

}  // namespace
}  // namespace cortado
