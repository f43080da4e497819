#include "base/threads.h"

#include <gtest/gtest.h>

#include <climits>
#include <filesystem>
#include <map>
#include <string>

#include "support/scratch_folder.h"

namespace cortado {
namespace {

TEST(Threads, FollowTheTightestQuotaOfAllControlGroups) {
  const struct {
    const char* why;
    const char* groups;
    std::map<std::string, std::string> files;
    int cores;
  } cases[] = {
      {"no quota", "0::/a", {{"a/cpu.max", "max 100000"}}, INT_MAX},
      {"a container sees its group as the root", "0::/", {{"cpu.max", "400000 100000"}}, 4},
      {"systemd sets it further down", "0::/a/b", {{"a/b/cpu.max", "150000 100000"}}, 2},
      {"a group above binds too", "0::/a/b", {{"a/b/cpu.max", "800000 100000"}, {"a/cpu.max", "300000 100000"}}, 3},
      {"version 1, of which only the top is mounted",
       "3:cpuset:/x\n2:cpu,cpuacct:/docker/1",
       {{"cpu/cpu.cfs_quota_us", "50000"}, {"cpu/cpu.cfs_period_us", "100000"}},
       1},
      {"no quota in version 1",
       "2:cpu:/",
       {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}},
       INT_MAX},
  };
  for (const auto& c : cases) {
    const testing::ScratchFolder root;
    const auto write = [&](const std::string& name, const std::string& content) {
      std::filesystem::create_directories(std::filesystem::path(root.path(name)).parent_path());
      root.write(name, content + "\n");
    };
    write("proc/self/cgroup", c.groups);
    for (const auto& [name, content] : c.files) write("sys/fs/cgroup/" + name, content);
    EXPECT_EQ(cores_by_quota(root.path()), c.cores) << c.why;
  }
}

}  // namespace
}  // namespace cortado
