#pragma once

#include <cstdint>

namespace cortado {

// Finds out whether training waits for its data, and says so once.
//
// A host that waits for a batch may have a GPU busy with earlier ones. So the first few passes are run one at a time,
// and the fastest of them tells how long the device alone needs.
class DataWait {
 public:
  // Whether the next pass should be finished before it is recorded.
  bool wants_lone_pass() const { return passes_ < kLonePasses; }
  void record(double feed_seconds, double other_seconds);
  // At the end of a run that was too short for a verdict so far.
  void conclude();

  // Of the time since the last verdict, from 0 to 1.
  double idle_share() const;

 private:
  static constexpr int kLonePasses = 8;

  int64_t passes_ = 0, counted_passes_ = 0;
  double lone_pass_seconds_ = 1e9, feed_seconds_ = 0, all_seconds_ = 0;
  bool reported_ = false;
};

}  // namespace cortado
