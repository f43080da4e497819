#include "base/control_groups.h"

#include <fstream>

namespace cortado {

std::vector<ControlGroup> control_groups(const std::string& controller, const std::string& root) {
  const std::string listed = "," + controller + ",";
  const std::string mount_2 = root + "/sys/fs/cgroup", mount_1 = mount_2 + "/" + controller;
  std::vector<ControlGroup> groups;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {  // id:controllers:path
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1), path = line.substr(second + 1);
    const int version = controllers.empty() ? 2 : 1;
    if (version == 1 && ("," + controllers + ",").find(listed) == std::string::npos) continue;
    for (size_t end = path.size(); end != std::string::npos; end = path.substr(0, end).rfind('/')) {
      groups.push_back({(version == 2 ? mount_2 : mount_1) + path.substr(0, end), version});
    }
  }
  return groups;
}

}  // namespace cortado
