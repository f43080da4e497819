#pragma once

#include <optional>
#include <string>
#include <vector>

#include "job/job_options.h"

// The range test for a learning rate: a short run whose rate grows by one factor at every iteration.
namespace cortado {

struct SweepOptions {
  double first_rate = 0, last_rate = 0;
  int iterations = 0;  // at least 2
  std::vector<std::string> weights;
};

struct SweepPoint {
  double rate = 0;
  double loss = 0;   // a mean over the neighbouring iterations, as if their batches were of average difficulty
  double noise = 0;  // the standard error of that
};

struct Sweep {
  double start_loss = 0;  // of the untrained net, over all batches
  std::vector<SweepPoint> points;
  bool blew_up = false;  // and so ended before the last rate
};

// Trains with the solver's net and update rule, without its schedule, tests and snapshots. Batches differ, so the
// same ones first pass through the untrained net, for comparison.
Sweep sweep_rates(const caffe::SolverParameter& solver, const JobOptions& options, const SweepOptions& sweep);

// The lowest of the points that are clearly below the loss at the start.
std::optional<SweepPoint> lowest_point(const Sweep& sweep);
// The rate at which the loss has come half of the way down to `lowest`, but at most a tenth of the rate there.
double suggest_rate(const Sweep& sweep, const SweepPoint& lowest);

}  // namespace cortado
