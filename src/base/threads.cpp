#include "base/threads.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <fstream>

#include "base/control_groups.h"

namespace cortado {
namespace {

// A new thread inherits the mask of the one that starts it.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t before_{};
};

}  // namespace

int cores_by_quota(const std::string& root) {
  int64_t cores = INT_MAX;
  for (const ControlGroup& group : control_groups("cpu", root)) {
    int64_t quota = 0, period = 0;  // no quota is spelt "max" in version 2, and -1 in version 1
    if (group.version == 2) {
      std::ifstream(group.folder + "/cpu.max") >> quota >> period;
    } else {
      std::ifstream(group.folder + "/cpu.cfs_quota_us") >> quota;
      std::ifstream(group.folder + "/cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = std::min(cores, (quota + period - 1) / period);
  }
  return static_cast<int>(cores);
}

int usable_cores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(cores, cores_by_quota()));
}

int compute_threads() {
  // OpenMP counts the affinity mask, but knows nothing of quotas.
  static const int kLimit = std::getenv("OMP_NUM_THREADS") != nullptr ? INT_MAX : cores_by_quota();
  return std::min(omp_get_max_threads(), kLimit);
}

std::thread start_worker_thread(std::function<void()> work) {
  const SignalsBlocked blocked;
  return std::thread(std::move(work));
}

}  // namespace cortado
