#include "backends/cpu/host.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "base/control_groups.h"

namespace cortado::cpu {
namespace {

constexpr int64_t kKiB = 1024;

// The rest of the first line that starts with `key`.
std::optional<std::string> line_after(const std::string& path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return std::nullopt;
}

// Nothing if the file or key is missing, or holds a word such as "max".
std::optional<int64_t> number_after(const std::string& path, const std::string& key = "") {
  const std::optional<std::string> text = line_after(path, key);
  if (!text) return std::nullopt;
  char* end = nullptr;
  const int64_t number = std::strtoll(text->c_str(), &end, 10);
  return end == text->c_str() ? std::nullopt : std::optional(number);
}

void apply_limit(HostMemory& memory, int64_t limit, int64_t used) {
  memory.total_bytes = std::min(memory.total_bytes, limit);
  memory.free_bytes = std::clamp<int64_t>(limit - std::max<int64_t>(used, 0), 0, memory.free_bytes);
}

struct ControlGroupFiles {
  const char *limit, *usage, *active_cache, *inactive_cache;
};
constexpr ControlGroupFiles kVersion1 = {"/memory.limit_in_bytes", "/memory.usage_in_bytes", "total_active_file ",
                                         "total_inactive_file "};
constexpr ControlGroupFiles kVersion2 = {"/memory.max", "/memory.current", "active_file ", "inactive_file "};

void apply_control_groups(HostMemory& memory, const std::string& root) {
  for (const auto& [folder, version] : control_groups("memory", root)) {
    const ControlGroupFiles& files = version == 1 ? kVersion1 : kVersion2;
    const std::optional<int64_t> limit = number_after(folder + files.limit);
    if (!limit) continue;
    const int64_t cache = number_after(folder + "/memory.stat", files.active_cache).value_or(0) +
                          number_after(folder + "/memory.stat", files.inactive_cache).value_or(0);
    apply_limit(memory, *limit, number_after(folder + files.usage).value_or(0) - cache);
  }
}

void apply_resource_limit(HostMemory& memory, const std::string& root, int resource, const char* usage_key) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur > static_cast<rlim_t>(INT64_MAX)) return;
  apply_limit(memory, static_cast<int64_t>(limit.rlim_cur),
              number_after(root + "/proc/self/status", usage_key).value_or(0) * kKiB);
}

}  // namespace

HostMemory host_memory(const std::string& root) {
  const std::string meminfo = root + "/proc/meminfo";
  const int64_t installed_kib = sysconf(_SC_PHYS_PAGES) * (sysconf(_SC_PAGESIZE) / kKiB);
  HostMemory memory;
  memory.total_bytes = number_after(meminfo, "MemTotal:").value_or(installed_kib) * kKiB;
  memory.free_bytes = number_after(meminfo, "MemAvailable:").value_or(installed_kib) * kKiB;
  apply_control_groups(memory, root);
  apply_resource_limit(memory, root, RLIMIT_AS, "VmSize:");
  apply_resource_limit(memory, root, RLIMIT_DATA, "VmData:");
  return memory;
}

std::string processor_name() {
  const std::string text = line_after("/proc/cpuinfo", "model name").value_or("");
  const size_t start = text.find_first_not_of("\t :");
  return start == std::string::npos ? "unknown" : text.substr(start);
}

}  // namespace cortado::cpu
