#include "memory/plan.h"

#include <algorithm>
#include <unordered_map>

#include "cortado/error.h"
#include "memory/lifetimes.h"
#include "memory/placement.h"
#include "memory/recompute.h"
#include "memory/workspace.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

Plan place(Program program, bool room_for_overlap, int64_t limit) {
  Plan plan{std::move(program)};
  plan.placements = find_lifetimes(plan.program);
  if (room_for_overlap) leave_room_for_overlap(plan.program, plan.placements);
  place_buffers(plan, limit);
  return plan;
}

// The first plan that is within the limit, or else the smallest, which may be the one given.
Plan fit(Program program, Plan best, int64_t arena_limit) {
  constexpr int kAttempts = 6;
  int64_t live_limit = arena_limit;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const int64_t peak = recompute_to_fit(program, live_limit);
    Plan plan = place(program, false, arena_limit);
    const int64_t excess = plan.arena_bytes - arena_limit;
    if (plan.arena_bytes < best.arena_bytes) best = std::move(plan);
    if (excess <= 0 || peak > live_limit) break;
    // The values fit, but the gaps between them do not.
    live_limit = peak - std::max(excess / 2, arena_limit / 100);
  }
  return best;
}

// Everything but the scratch, which depends on the size of the job's arena.
Plan plan_without_scratch(Program program, int64_t arena_limit) {
  const Target target = program.target;
  const int64_t staging_bytes = staging_bytes_of(program);
  compile(program);
  add_workspaces(program);
  if (target.optimize) recompute_cheap_values(program);
  // Joined repeats and room for overlap cost some memory, so a plan that must shrink starts without them.
  const bool is_limited = target.optimize && arena_limit > 0;
  Program unjoined = is_limited ? program : Program{};
  join_repeats(program);
  Plan plan = place(std::move(program), target.optimize && target.gpu, 0);
  if (is_limited && plan.arena_bytes > arena_limit) plan = fit(std::move(unjoined), std::move(plan), arena_limit);
  plan.staging_bytes = staging_bytes;
  verify(plan.program);
  return plan;
}

}  // namespace

int64_t staging_bytes_of(const Program& program) {
  int64_t bytes = 0;
  for (const Buffer& buffer : program.buffers) {
    const bool is_staged = buffer.storage == Storage::kInput && buffer.bytes() >= kStagedInputBytes;
    if (is_staged && program.target.gpu) bytes += aligned(buffer.bytes());
  }
  return bytes;
}

Plan plan_program(Program program, int64_t arena_limit) {
  Plan plan = plan_without_scratch(std::move(program), arena_limit);
  assign_scratch(plan, plan.arena_bytes);
  return plan;
}

JobPlan plan_job(std::vector<Program> programs, int64_t budget_bytes) {
  JobPlan job;
  std::unordered_map<std::string, int64_t> state_sizes;
  for (const Program& program : programs) {
    job.staging_bytes = std::max(job.staging_bytes, staging_bytes_of(program));
    for (const Buffer& buffer : program.buffers) {
      if (buffer.storage != Storage::kState) continue;
      const auto [known, is_new] = state_sizes.try_emplace(buffer.name, buffer.bytes());
      CORTADO_ASSERT(known->second == buffer.bytes());
      if (!is_new) continue;
      job.state.push_back(buffer);
      job.state_bytes += aligned(buffer.bytes());
    }
  }

  const int64_t limit = budget_bytes > 0 ? std::max<int64_t>(budget_bytes - job.state_bytes - job.staging_bytes, 1) : 0;
  for (Program& program : programs) {
    job.plans.push_back(plan_without_scratch(std::move(program), limit));
    job.arena_bytes = std::max(job.arena_bytes, job.plans.back().arena_bytes);
  }
  for (Plan& plan : job.plans) assign_scratch(plan, job.arena_bytes);
  return job;
}

}  // namespace cortado
