#pragma once

#include <string>
#include <vector>

namespace cortado {

// A folder with the limits of a Linux control group.
struct ControlGroup {
  std::string folder;
  int version = 2;
};

// The groups whose limits on `controller`, such as "cpu" or "memory", bind this process: its own and all above it. In a
// container, only the top one may exist. `root` is where /proc and /sys are looked for.
std::vector<ControlGroup> control_groups(const std::string& controller, const std::string& root = "");

}  // namespace cortado
