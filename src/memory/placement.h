#pragma once

#include "memory/cost_model.h"
#include "memory/plan.h"

namespace cortado {

// Gives offsets to the plan's placements, whose lifetimes are set, and fills in the arena's size and peak.
// With a limit (0 is none) that the peak allows, it tries harder to get under that.
void place_buffers(Plan& plan, int64_t limit);

// The same, but the order of the buffers in the arena is taken from a model that is free of the batch size. With a
// fixed order, an arena can only grow when buffers do, and so can the smallest of several such arenas.
void stack_buffers(Plan& plan, const CostModel& model);

// The arena that the plan's order of buffers gives when its activations have this share of their sizes. That is what
// the plan would take at a smaller batch, without tracing and compiling the net again.
int64_t arena_at_share(const Plan& plan, double share);

// Sets each op's scratch to its workspace, or for a convolution to a larger gap in an arena of `arena_bytes`.
// On its way it asserts that no two buffers that are alive together share memory.
void assign_scratch(Plan& plan, int64_t arena_bytes);

}  // namespace cortado
