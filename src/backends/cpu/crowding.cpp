#include "backends/cpu/crowding.h"

#include <glog/logging.h>
#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <system_error>
#include <thread>

#include "base/clock.h"
#include "base/threads.h"

namespace cortado::cpu {
namespace {

constexpr std::chrono::milliseconds kStretch{100};
constexpr std::chrono::seconds kShortestPause{1}, kLongestPause{16};
// Two jobs on the same cores come to a half. A job's own data threads usually stay far below.
constexpr double kCrowdedShare = 0.25;

// The longest that a thread of the team has waited for a core since the last call.
double longest_wait_seconds() {
  int64_t longest = 0;
#pragma omp parallel reduction(max : longest)
  {
    thread_local int64_t waited_before = 0;
    int64_t ran = 0, waited = 0;  // in nanoseconds
    std::ifstream("/proc/thread-self/schedstat") >> ran >> waited;
    longest = waited - waited_before;
    waited_before = waited;
  }
  return 1e-9 * static_cast<double>(longest);
}

// libgomp reads its settings once, as it is loaded. But it all but stops spinning while it has more threads than there
// are processors (see GOMP_SPINCOUNT in its manual). So a second team is kept for a while, which only sleeps.
void suspend_spinning(std::chrono::seconds pause) {
  const int idle_threads = std::max(omp_get_num_procs() - omp_get_max_threads(), 0) + 2;
  try {
    start_worker_thread([pause, idle_threads] {
#pragma omp parallel num_threads(idle_threads)
      {
#pragma omp barrier
      } std::this_thread::sleep_for(pause);
    }).detach();
  } catch (const std::system_error& error) {
    VLOG(1) << "The threads go on spinning: " << error.what();
  }
}

}  // namespace

std::chrono::seconds CrowdingPolicy::pause_after(double waiting_share) {
  // Each new look costs a stretch of spinning, so looks grow rare while the cores stay crowded.
  last_pause_ = waiting_share < kCrowdedShare ? std::chrono::seconds(0)
                                              : std::clamp(2 * last_pause_, kShortestPause, kLongestPause);
  return last_pause_;
}

void stop_spinning_if_crowded() {
  static const bool kUserDecides =
      std::getenv("OMP_WAIT_POLICY") != nullptr || std::getenv("GOMP_SPINCOUNT") != nullptr;
  // Each thread that runs Programs has a team of its own.
  thread_local CrowdingPolicy policy;
  thread_local Clock::time_point next_look;
  thread_local std::optional<Clock::time_point> stretch_began;
  if (kUserDecides || omp_get_max_threads() == 1) return;
  const Clock::time_point now = Clock::now();
  if (now < next_look) return;

  const double waited = longest_wait_seconds();
  const std::chrono::seconds pause =
      stretch_began ? policy.pause_after(waited / seconds_since(*stretch_began)) : std::chrono::seconds(0);
  if (pause.count() == 0) {
    stretch_began = now;
    next_look = now + kStretch;
    return;
  }
  VLOG(1) << "Other work competes for the cores, so waiting threads sleep for the next " << pause.count() << " s.";
  suspend_spinning(pause);
  stretch_began.reset();
  next_look = now + pause;
}

}  // namespace cortado::cpu
