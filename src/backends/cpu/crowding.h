#pragma once

#include <chrono>

// OpenMP's threads spin at a barrier for milliseconds. That is fastest for a job that has its cores to itself. Where
// cores are shared, it keeps the very thread that is awaited from running.
namespace cortado::cpu {

// Decides for how long the threads go without spinning.
class CrowdingPolicy {
 public:
  // Takes the share of a stretch of spinning for which a thread was ready but had no core. 0 means: spin on.
  std::chrono::seconds pause_after(double waiting_share);

 private:
  std::chrono::seconds last_pause_{0};
};

// Call it between parallel regions, as often as you like. While other work competes for the cores, it makes waiting
// threads sleep. It leaves alone a user's OMP_WAIT_POLICY or GOMP_SPINCOUNT.
void stop_spinning_if_crowded();

}  // namespace cortado::cpu
