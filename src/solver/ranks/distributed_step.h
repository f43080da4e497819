#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include "job/net_runner.h"
#include "ranks/ranks.h"
#include "solver/signals.h"

// What an iteration does differently on several ranks. Everything that they must agree on travels with the gradients,
// so the host waits no more often than it does on one device.
namespace cortado {

// For an accumulating pass: keeps its loss for the updating one.
void trace_kept_loss(Builder& builder, Value loss);
void forget_kept_loss(Engine& engine);
// For the updating pass: replaces the gradients, and the running statistics that the pass stored, by their means over
// the ranks. The loss becomes the mean of the whole iteration, and `is_alive` 0 unless it is 1 on all ranks. Every
// update that depends on those two comes after all the sums.
void trace_means_over_ranks(const Ranks& ranks, const Net& net, Builder& builder, int iter_size, Trace& trace,
                            Value& is_alive);
// That loss. Nothing for any other pass.
std::optional<float> read_mean_loss(PendingPass& pass);

// The first rank for which `holds` is true, or -1. All ranks call it together. Null stands for a job of one process.
int first_rank_where(const Ranks* ranks, bool holds);
// For the ranks that have nothing to report. Another throws the job's error, which ends this process too.
[[noreturn]] void wait_to_be_ended(const Ranks& ranks);

// Takes the signals that reach any rank to all of them, and has them acted on after the same iteration.
class DistributedRequests {
 public:
  // `lag` is the number of iterations that may be in flight when the next one starts.
  explicit DistributedRequests(int lag) : lag_(lag) {}

  void ask(Request request) { own_ = std::max(own_, request); }
  bool asks_to_stop() const { return own_ == Request::kStop; }

  // Adds this rank's request to the inputs of an updating pass. They point into this.
  void send(Inputs& inputs);
  void receive(int iteration, PendingPass& pass);

  // The last iteration that must have been received before `next_iteration` starts, and what is asked up to it.
  int last_due(int next_iteration) const { return next_iteration - 1 - lag_; }
  Request take_due(int next_iteration);

 private:
  int lag_;
  Request own_ = Request::kNone;
  std::array<float, 2> sent_{};
  std::map<int, Request> received_;  // by iteration
};

}  // namespace cortado
