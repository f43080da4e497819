#include "memory/tails.h"

#include <algorithm>
#include <iterator>
#include <span>

namespace cortado {
namespace {

// Each Program of the chain is the tail of the one before it.
std::vector<Plan> plan_chain(std::span<const Program> chain, int64_t limit, Planner planner) {
  if (chain.size() == 1) return {planner(chain[0], limit)};
  const auto plan_for = [&](int64_t tail_limit) {
    std::vector<Plan> plans = plan_chain(chain.subspan(1), tail_limit, planner);
    Program caller = chain[0];
    reserve_for_tail(caller, plans[0].arena_bytes);
    plans.insert(plans.begin(), planner(std::move(caller), limit));
    return plans;
  };
  std::vector<Plan> best = plan_for(limit);
  const int64_t excess = best[0].arena_bytes - limit, tail_bytes = best[1].arena_bytes;
  // A tail that exceeds the whole limit by itself already has its smallest plan.
  if (limit == 0 || excess <= 0 || tail_bytes > limit) return best;
  for (const int64_t tail_limit : {std::max<int64_t>(tail_bytes - excess, 1), int64_t{1}}) {
    std::vector<Plan> plans = plan_for(tail_limit);
    const bool is_smallest = plans[1].arena_bytes > tail_limit;
    if (plans[0].arena_bytes < best[0].arena_bytes) best = std::move(plans);
    if (best[0].arena_bytes <= limit || is_smallest) break;
  }
  return best;
}

}  // namespace

int find_call(const Program& program) {
  const auto call = std::ranges::find_if(program.ops, [](const Op& op) { return op.as<CallOp>() != nullptr; });
  return call == program.ops.end() ? -1 : static_cast<int>(call - program.ops.begin());
}

void reserve_for_tail(Program& program, int64_t bytes) {
  if (bytes == 0) return;
  Op& call = program.ops.at(find_call(program));
  call.workspace = program.add_buffer({Storage::kWorkspace, DType::kU8, bytes, "", call.layer});
}

std::vector<Plan> plan_with_tails(std::vector<Program> programs, int64_t arena_limit, Planner planner) {
  std::vector<Plan> plans;
  for (auto first = programs.begin(); first != programs.end();) {
    const auto end = std::find_if(first + 1, programs.end(), [](const Program& program) { return !program.is_tail; });
    if (end == first + 1) {
      plans.push_back(planner(std::move(*first), arena_limit));
    } else {
      std::ranges::move(plan_chain({first, end}, arena_limit, planner), std::back_inserter(plans));
    }
    first = end;
  }
  return plans;
}

}  // namespace cortado
