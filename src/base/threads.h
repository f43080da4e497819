#pragma once

#include <functional>
#include <thread>

namespace cortado {

// The cores that this process may use: those of its affinity mask, or fewer under a container's CPU quota.
int usable_cores();

// A thread that takes no signals from outside, so that they reach the thread that waits for them.
std::thread start_worker_thread(std::function<void()> work);

}  // namespace cortado
