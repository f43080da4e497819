#pragma once

#include <string>
#include <vector>

#include "backends/cuda/device.h"
#include "backends/cuda/recurrent/design.h"

// The host's side of wide.cuh, which explains the terms.
namespace cortado::cuda::recurrent {

struct WideDesign {
  int block_units = 0, team_blocks = 0, teams = 0;
  int chains = 0, streams = 0;  // in a block, and of each
  int slots = 0, slot_bytes = 0, shared_bytes = 0;
  double step_cycles = 0;  // an estimate
};

// The few that promise most, the best first. None if the weights or the streams are too many for the card.
std::vector<WideDesign> wide_designs(const Problem& problem, int multiprocessors);
std::string wide_text(const Problem& problem, const WideDesign& design);
Launch prepare_wide(Device& device, const Operands& operands, const Problem& problem, const WideDesign& design);

}  // namespace cortado::cuda::recurrent
