#pragma once

#include <cstdint>
#include <vector>

#include "memory/plan.h"

// A tail has its arena in the workspace of its CallOp. So it uses what the caller has free at that point, and the
// caller's plan counts both.
namespace cortado {

// The place of the Program's one CallOp, or -1.
int find_call(const Program& program);

// Gives the CallOp a workspace of that size. For a Program that is not planned yet.
void reserve_for_tail(Program& program, int64_t bytes);

using Planner = Plan (*)(Program program, int64_t arena_limit);
// A plan for each Program, in their order. The limit (0 is none) binds each caller together with its tails.
std::vector<Plan> plan_with_tails(std::vector<Program> programs, int64_t arena_limit, Planner planner);

}  // namespace cortado
