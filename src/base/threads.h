#pragma once

#include <functional>
#include <string>
#include <thread>

namespace cortado {

// The CPU quota of the process's control groups, rounded up; INT_MAX if there is none. `root` is where /proc and /sys
// are looked for.
int cores_by_quota(const std::string& root = "");

// The cores that this process may use: those of its affinity mask, or fewer under a container's CPU quota.
int usable_cores();

// The size for an OpenMP team: what OMP_NUM_THREADS says, or else one thread for each usable core.
int compute_threads();

// A thread that takes no signals from outside, so that they reach the thread that waits for them.
std::thread start_worker_thread(std::function<void()> work);

}  // namespace cortado
