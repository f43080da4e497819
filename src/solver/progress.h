#pragma once

#include <cstddef>
#include <deque>
#include <numeric>
#include <optional>

#include "proto/caffe.pb.h"
#include "solver/rate_policy.h"

namespace cortado {

// The mean of the last few iterations' losses: the solver's average_loss.
class LossWindow {
 public:
  explicit LossWindow(int length) : length_(length) {}

  void add(float loss) {
    losses_.push_back(loss);
    if (losses_.size() > length_) losses_.pop_front();
  }
  // Summed afresh, so that a resumed run gets the very same number. 0 while there is no loss.
  double mean() const {
    return losses_.empty() ? 0
                           : std::accumulate(losses_.begin(), losses_.end(), 0.0) / static_cast<double>(losses_.size());
  }
  const std::deque<float>& losses() const { return losses_; }

 private:
  size_t length_;
  std::deque<float> losses_;
};

// What the host knows of a run, beside the nets' cursors.
struct Progress {
  int iteration = 0;  // the next one to start
  RateSchedule schedule;
  LossWindow losses;
  std::optional<caffe::TestResult> best_test;  // so far; see solver/best_test.h
};

}  // namespace cortado
