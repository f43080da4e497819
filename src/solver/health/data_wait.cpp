#include "solver/health/data_wait.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>

#include "base/threads.h"

namespace cortado {
namespace {

constexpr double kSecondsPerVerdict = 10, kLeastSeconds = 2, kShareWorthSaying = 0.1;

}  // namespace

void DataWait::record(double feed_seconds, double other_seconds) {
  if (passes_++ < kLonePasses) {
    lone_pass_seconds_ = std::min(lone_pass_seconds_, other_seconds);
    return;
  }
  ++counted_passes_;
  feed_seconds_ += feed_seconds;
  all_seconds_ += feed_seconds + other_seconds;
  if (all_seconds_ >= kSecondsPerVerdict) conclude();
}

double DataWait::idle_share() const {
  if (all_seconds_ == 0) return 0;
  const double unexplained = all_seconds_ - static_cast<double>(counted_passes_) * lone_pass_seconds_;
  return std::clamp(unexplained, 0.0, feed_seconds_) / all_seconds_;
}

void DataWait::conclude() {
  if (!reported_ && all_seconds_ >= kLeastSeconds && idle_share() >= kShareWorthSaying) {
    reported_ = true;
    LOG(WARNING) << fmt::format(
        "Training waits for data {:.0f}% of the time. It would help to store the images at the size that the net "
        "needs, in an LMDB on a local disk and not encoded (convert_imageset), or to have more than {} cores.",
        100 * idle_share(), usable_cores());
  }
  counted_passes_ = 0;
  feed_seconds_ = all_seconds_ = 0;
}

}  // namespace cortado
