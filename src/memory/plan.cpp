#include "memory/plan.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "cortado/error.h"
#include "memory/delayed_reuse.h"
#include "memory/gather_small_maps.h"
#include "memory/lifetimes.h"
#include "memory/placement.h"
#include "memory/recompute.h"
#include "memory/smallest_plan.h"
#include "memory/tails.h"
#include "memory/workspace.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

Plan with_lifetimes(Program program, bool for_speed) {
  Plan plan{std::move(program)};
  fuse_epilogues(plan.program);
  if (for_speed) gather_small_maps(plan.program);
  plan.placements = find_lifetimes(plan.program);
  if (for_speed) leave_room_for_overlap(plan.program, plan.placements);
  return plan;
}

// A repeated convolution keeps its input alive, which may be cheap to recompute too. That takes time, so it must lower
// the peak.
void recompute_after_repeats(Program& program) {
  Program leaner = program;
  recompute_cheap_values(leaner);
  if (leaner.buffers.size() == program.buffers.size()) return;
  const auto peak = [](const Program& each) { return peak_bytes(with_lifetimes(each, false)); };
  if (100 * peak(leaner) <= 99 * peak(program)) program = std::move(leaner);
}

// The plan without a budget, before its buffers are placed.
Plan fastest_plan(Program program) {
  const Target target = program.target;
  if (target.optimize) recompute_cheap_values(program);
  join_repeats(program);
  prepare_epilogues(program);
  if (target.fuses_convolutions()) recompute_after_repeats(program);
  fold_channel_factors(program);
  return with_lifetimes(std::move(program), target.optimize && target.gpu);
}

// Recomputes no more than the limit calls for. Joined repeats and room for overlap cost memory, so it has neither.
// Near the smallest plan it may find nothing.
std::optional<Plan> fit(Program program, int64_t arena_limit) {
  constexpr int kAttempts = 6;
  recompute_cheap_values(program);
  prepare_epilogues(program);
  fold_channel_factors(program);
  int64_t live_limit = arena_limit;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const int64_t peak = recompute_to_fit(program, live_limit);
    if (peak > arena_limit) break;
    Plan plan = with_lifetimes(program, false);
    place_buffers(plan, arena_limit);
    const int64_t excess = plan.arena_bytes - arena_limit;
    if (excess <= 0) return plan;
    if (peak > live_limit) break;
    // The values fit, but the gaps between them do not.
    live_limit = peak - std::max(excess / 2, arena_limit / 100);
  }
  return std::nullopt;
}

// Whether a Program fits is decided by the fastest and the smallest plan alone, neither of which knows the limit.
// fit() follows the limit, and would succeed or fail by chance near the smallest plan, so it only saves time.
Plan plan_within(Program program, int64_t arena_limit) {
  Plan fastest = fastest_plan(program);
  const int64_t peak = peak_bytes(fastest);
  // Placing takes long for a deep net, so it is left out where the peak alone rules the plan out.
  if (peak <= arena_limit) {
    place_buffers(fastest, 0);
    if (fastest.arena_bytes <= arena_limit) {
      delay_reuse(fastest);
      return fastest;
    }
  }
  Plan smallest = smallest_plan(program, arena_limit);
  if (smallest.arena_bytes <= arena_limit) return fit(std::move(program), arena_limit).value_or(std::move(smallest));
  if (peak > smallest.arena_bytes) return smallest;
  if (peak > arena_limit) place_buffers(fastest, 0);
  return fastest.arena_bytes <= smallest.arena_bytes ? std::move(fastest) : std::move(smallest);
}

// Everything but the scratch, which depends on the size of the job's arena.
Plan plan_without_scratch(Program program, int64_t arena_limit) {
  const int64_t staging_bytes = staging_bytes_of(program);
  compile(program);
  add_workspaces(program);
  Plan plan;
  if (program.target.optimize && arena_limit > 0) {
    plan = plan_within(std::move(program), arena_limit);
  } else {
    plan = fastest_plan(std::move(program));
    place_buffers(plan, 0);
    delay_reuse(plan);
  }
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
  std::unordered_map<std::string, size_t> places;  // in job.state
  for (const Program& program : programs) {
    job.staging_bytes = std::max(job.staging_bytes, staging_bytes_of(program));
    for (const Buffer& buffer : program.buffers) {
      if (!buffer.is_job_state()) continue;
      const auto [place, is_new] = places.try_emplace(buffer.name, job.state.size());
      if (is_new) job.state.push_back(buffer);
      Buffer& known = job.state[place->second];
      CORTADO_ASSERT(known.bytes() == buffer.bytes() || buffer.resizable);
      known.count = std::max(known.count, buffer.count);
    }
  }
  for (const Buffer& buffer : job.state) job.state_bytes += aligned(buffer.bytes());

  const int64_t limit = budget_bytes > 0 ? std::max<int64_t>(budget_bytes - job.state_bytes - job.staging_bytes, 1) : 0;
  job.plans = plan_with_tails(std::move(programs), limit, plan_without_scratch);
  for (const Plan& plan : job.plans) job.arena_bytes = std::max(job.arena_bytes, plan.arena_bytes);
  for (Plan& plan : job.plans) assign_scratch(plan, plan.program.is_tail ? plan.arena_bytes : job.arena_bytes);
  return job;
}

}  // namespace cortado
