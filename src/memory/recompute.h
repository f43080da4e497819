#pragma once

#include "ir/program.h"
#include "memory/cost_model.h"

// Trades time for memory: a value that lies unused across the peak is dropped, and computed again before its next use.
// Repeats run the same kernels on the same inputs. They write no state, so running statistics move once, and random
// numbers are functions of the pass, so Dropout's mask is the same.
namespace cortado {

// Only values that one pointwise op restores from a tensor that is kept anyway, such as the output of BatchNorm
// and ReLU from the convolution before them.
void recompute_cheap_values(Program& program);

// Whatever costs the least time per byte, until at most `limit` bytes are alive at once. Returns the peak that was
// reached, which is the lowest found if the limit cannot be met. Both are in the model's bytes.
int64_t recompute_to_fit(Program& program, int64_t limit, const CostModel& model = {});

}  // namespace cortado
