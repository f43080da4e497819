#pragma once

#include "backends/cpu/tasks.h"

namespace cortado::op_table {

// Runs the GPU's kernels for an AttentionOp with a thread of the host for each of a block's, and with the warp's
// instructions as the PTX manual describes them.
cpu::Task imitate_attention(const BoundPlan& bound, size_t index);

}  // namespace cortado::op_table
