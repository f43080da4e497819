#pragma once

#include <deque>

#include "base/clock.h"
#include "solver/observer.h"

namespace cortado {

class Job;

// A line under the log that shows how a run is doing. Make one only if stderr is a terminal.
class ProgressLine final : public SolverObserver {
 public:
  ProgressLine(Job& job, int first_iteration, int max_iteration);
  ~ProgressLine() override;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  void iteration_finished(int iteration, double loss, float rate) override;
  void displayed(int iteration, double loss, const Net& net, const Scores& scores) override;
  void tested(int iteration, size_t test_net, const Net& net, const Scores& scores) override;

 private:
  struct Mark {
    Clock::time_point time;
    int done = 0;
  };

  void draw() const;

  Job& job_;
  int max_iteration_;
  Mark start_, latest_;
  std::deque<Mark> recent_;  // one for each drawing by the clock
  double loss_ = 0;
  float rate_ = 0;
};

}  // namespace cortado
