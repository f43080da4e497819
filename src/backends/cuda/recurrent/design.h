#pragma once

#include <string>
#include <vector>

#include "base/dtype.h"

// The kernels of a RecurrenceOp, as far as they can be made without a GPU.
namespace cortado::cuda::recurrent {

constexpr int kThreads = 256;

struct Problem {
  DType dtype = DType::kF32;
  bool is_exact = false;  // fp32, which may not use the tensor cores
  bool gradient = false;
  int gates = 1, units = 0, streams = 0;

  // Of a step's product with the weights.
  int depth() const { return gradient ? gates * units : units; }
  int width() const { return gradient ? units : gates * units; }
};

// One way to spread a Problem over the card. persistent.cuh explains the terms.
struct Design {
  int block_units = 0, row_splits = 1;
  int streams = 1;  // that a team takes at once
  int team_blocks = 1, teams = 1;
  int shared_bytes = 0;
  double step_cycles = 0;  // an estimate
};

// The few that promise most, the best first. None if the weights do not fit into the card's registers.
std::vector<Design> persistent_designs(const Problem& problem, int multiprocessors);
// For a product and a kernel at each step.
double stepwise_cycles(const Problem& problem, int multiprocessors);

// What every kernel begins with.
std::string cells_text(const Problem& problem);
std::string persistent_text(const Problem& problem, const Design& design);
std::string stepwise_text(const Problem& problem);

}  // namespace cortado::cuda::recurrent
