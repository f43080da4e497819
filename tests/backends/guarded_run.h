#pragma once

#include <map>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/trial.h"

namespace cortado::op_table {

struct Outcome {
  std::map<std::string, std::vector<std::byte>> results;  // the whole buffer of each that the trial expects
  std::vector<std::string> faults;  // wrong numbers, changed guard bytes, results that do not repeat
  std::string kernels;              // what ran, if there are faults
};

// Runs a trial's Program twice. All memory starts as NaN, and every buffer is followed by guard bytes.
Outcome run_guarded(Backend& backend, Trial& trial);

}  // namespace cortado::op_table
