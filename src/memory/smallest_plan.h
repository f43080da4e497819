#pragma once

#include "memory/plan.h"

namespace cortado {

// The plan that decides whether a Program fits a budget. The Program has its workspaces, and no repeats yet.
//
// No limit goes into it, so a job that fits one budget fits every larger one. The batch size does not go into its
// choices either: the same values are recomputed and the buffers are stacked in the same orders, so the arena grows
// with the batch as long as the Program keeps the same ops.
//
// It stops at the first plan within `good_enough`, which changes no verdict.
Plan smallest_plan(Program program, int64_t good_enough);

}  // namespace cortado
