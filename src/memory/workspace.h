#pragma once

#include "ir/program.h"

namespace cortado {

// Enough for cuDNN's best engine on nearly every convolution.
constexpr int64_t kUsualConvolutionBytes = int64_t{16} << 20;

// Gives each op that needs scratch memory a workspace buffer. Its size follows from the shapes alone, so that a plan
// holds on every card: the backend then picks the fastest algorithm that fits.
void add_workspaces(Program& program);

// What is left of an op's workspace when memory matters more than speed.
int64_t least_workspace_bytes(const Program& program, const Op& op);

// The most blocks among which a GPU splits one reduction, each with a partial result in the workspace.
int64_t most_reduction_splits(const MapOp& map);

}  // namespace cortado
