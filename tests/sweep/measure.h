#pragma once

#include <span>

#include "backends/backend.h"
#include "sweep/sampled_reference.h"

namespace cortado::sweep {

struct Measurement {
  Problem problem;
  Direction direction = Direction::kForward;
  double microseconds = 0;
  double roofline = 0;  // the share of it that is reached; 0 on a device whose ceilings are unknown
  std::string kernel;
  std::string fault;  // empty if all samples match the reference
};

// Runs the problems as one Program, so that their kernels are compiled side by side.
std::vector<Measurement> measure(Backend& backend, const Target& target, std::span<const Problem> problems);

}  // namespace cortado::sweep
