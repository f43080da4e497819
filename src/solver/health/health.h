#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "solver/health/dead_units.h"
#include "solver/health/loss_watch.h"
#include "solver/health/update_sizes.h"

namespace cortado {

// Warns, once each, of the usual reasons why a run does not converge. It runs nothing on the device and writes nothing
// there. It follows the losses, and reads a few weights at both ends of short windows that come ever more rarely.
class HealthWatch {
 public:
  // The references outlive this.
  HealthWatch(const caffe::SolverParameter& solver, const Net& net, Engine& engine, int first_iteration);

  // Whether look() is due before this iteration.
  bool wants_look(int iteration) const { return iteration == next_look_; }
  // All earlier iterations have finished.
  void look(int iteration);

  void iteration_finished(int iteration, float loss, float rate);
  void tested(int iteration, size_t test_net, float loss);

 private:
  enum Warning : uint8_t { kChance, kDeadUnits, kLargeUpdates, kSmallUpdates, kOverfit, kBadTestLoss, kWarnings };

  void warn(Warning kind, const std::optional<std::string>& message);
  void begin_window();
  void end_window(int iteration);
  void judge_updates(int iteration);
  bool is_first_window() const { return windows_ == 0; }

  const caffe::SolverParameter& solver_;
  ChanceWatch chance_;
  std::vector<OverfitWatch> overfits_;  // by test net
  DeadUnitWatch dead_units_;
  UpdateSizes update_sizes_;
  std::bitset<kWarnings> warned_;

  int first_iteration_;
  int64_t next_look_, horizon_;  // the latter is how long after the first iteration the next window ends
  int windows_ = 0;              // that have ended
  bool in_window_ = false, judged_small_updates_ = false;
  std::vector<float> window_rates_;
  RunningMean window_loss_;
  std::optional<double> first_loss_;
  double first_window_loss_ = 0;
};

}  // namespace cortado
