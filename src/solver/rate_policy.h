#pragma once

#include <cstdint>
#include <limits>

#include "formats/caffe_fwd.h"

namespace cortado {

void check_rate_policy(const caffe::SolverParameter& solver);

// The learning rate of each iteration: a warm-up, then the solver's lr_policy, and never less than min_lr.
class RateSchedule {
 public:
  // What a snapshot keeps.
  struct State {
    int current_step = 0;  // the exponent of gamma
    double lowest_loss = std::numeric_limits<double>::infinity();
    int64_t last_event = 0;  // the iteration of the lowest loss or of the last drop, whichever is later
  };

  // `solver` has passed check_rate_policy, and outlives this.
  explicit RateSchedule(const caffe::SolverParameter& solver);

  // Call it once for each iteration, in order.
  float advance(int iteration);

  bool follows_loss() const;
  // Losses may arrive late, but in order.
  void observe_loss(int iteration, double smoothed_loss);
  // Whether the losses of all earlier iterations must be observed before advance(iteration).
  bool needs_all_losses(int iteration) const;

  const State& state() const { return state_; }
  void restore(const State& state) { state_ = state; }
  // For a run that resumes at `iteration`. If the stepvalues were edited since the snapshot, the edited ones count.
  void follow_solver_file(int iteration);
  // Undoes the advances since `before`, and keeps the losses that came late.
  void take_back(const State& before);

 private:
  double policy_rate(int iteration);

  const caffe::SolverParameter& solver_;
  int policy_;
  State state_;
};

}  // namespace cortado
