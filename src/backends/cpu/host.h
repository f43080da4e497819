#pragma once

#include <cstdint>
#include <string>

// What the machine has to offer.
namespace cortado::cpu {

struct HostMemory {
  int64_t total_bytes = 0;
  int64_t free_bytes = 0;  // what this process could still take, caches that the system would drop included
};

// The least of what the system, the process's control groups and its resource limits allow. `root` is where /proc
// and /sys are looked for.
HostMemory host_memory(const std::string& root = "");

std::string processor_name();

}  // namespace cortado::cpu
