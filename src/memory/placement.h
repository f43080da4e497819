#pragma once

#include "memory/plan.h"

namespace cortado {

// Gives offsets to the plan's placements, whose lifetimes are set, and fills in the arena's size and peak.
// With a limit (0 is none) that the peak allows, it tries harder to get under that.
void place_buffers(Plan& plan, int64_t limit);

// Sets each op's scratch to its workspace, or for a convolution to a larger gap in an arena of `arena_bytes`.
// On its way it asserts that no two buffers that are alive together share memory.
void assign_scratch(Plan& plan, int64_t arena_bytes);

}  // namespace cortado
