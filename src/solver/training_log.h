#pragma once

#include <chrono>

#include "job/scoring.h"

namespace cortado {

// The lines of a training run that other programs parse. Keep their wording and order.
class TrainingLog {
 public:
  // The time for iter/s runs from here.
  void start(int iteration);

  // Call it when the iteration is finished, and no later one is started.
  void display(const Net& net, int iteration, int interval, double smoothed_loss, const Scores& scores, float rate);
  static void last_loss(int iteration, double smoothed_loss);

  static void test_begins(int iteration, size_t test_net);
  static void test_result(const Net& net, const Scores& scores, bool with_loss);

 private:
  std::chrono::steady_clock::time_point since_;
  int since_iteration_ = 0;
};

}  // namespace cortado
