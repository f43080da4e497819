#include "job/memory_fit.h"

#include <glog/logging.h>

#include <algorithm>

#include "base/byte_size.h"
#include "data/prefetcher.h"
#include "job/job.h"

namespace cortado {
namespace {

// Libraries load kernels and make handles as they go. What a host calls free is only an estimate, and it kills a
// process that finds it wrong.
MemoryLimit free_memory(const Job& job, const DeviceInfo& device) {
  constexpr int64_t kForLibraries = int64_t{384} << 20;
  const int64_t free = device.free_bytes, held_back = std::min(kForLibraries, free / 4);
  if (job.target().gpu) return {free - held_back};
  return {free - std::max(held_back, free / 16) - job.host_reserve(), /*is_host_memory=*/true};
}

[[noreturn]] void refuse(JobPlan plan, MemoryLimit limit, const std::string& obstacle) {
  UserError error =
      UserError("the job needs at least {} of memory ({} for weights and other state, {} for the rest), but {}",
                format_bytes(plan.total_bytes()), format_bytes(plan.state_bytes),
                format_bytes(plan.total_bytes() - plan.state_bytes), obstacle)
          .hint(
              "try a smaller --batch_size with a larger iter_size, or --precision=bf16; "
              "'cortado memory' shows where the bytes go");
  throw DoesNotFit(std::move(error), std::move(plan), limit);
}

}  // namespace

int64_t MemoryLimit::bytes_beside_plan(const Job& job) const {
  // Being read, being fed, and kept for a replay. Sources of small batches hold more, but within what is held back.
  constexpr int64_t kBatchesHeld = kLeastBatchesAhead + 1 + kPassesInFlight;
  if (!is_host_memory) return 0;
  int64_t batch_bytes = 0;
  for (const auto& runner : job.runners()) {
    for (const Feeder& feeder : runner->net().feeders()) {
      if (feeder.kind != Feeder::Kind::kSource) continue;
      for (const TensorSpec& spec : feeder.source->largest_specs()) batch_bytes += spec.bytes();
    }
  }
  return kBatchesHeld * batch_bytes;
}

int64_t MemoryLimit::for_plan_of(const Job& job) const { return std::max<int64_t>(bytes - bytes_beside_plan(job), 1); }

FittedPlan fit_to_memory(Job& job, const DeviceInfo& device) {
  const MemoryLimit limit = free_memory(job, device);
  const int64_t budget = job.options().memory_budget, usable = limit.for_plan_of(job);
  JobPlan plan = job.plan_within(budget);
  const int64_t wanted = plan.total_bytes();
  if (budget > 0 && wanted > budget && budget <= usable) {
    refuse(std::move(plan), {budget}, "its memory budget is " + format_bytes(budget));
  }
  if (wanted <= usable) return {std::move(plan), budget};

  if (plan.state_bytes < usable) plan = job.plan_within(usable);
  const std::string free = fmt::format("{} is free on {}, of which a job can use {}{}", format_bytes(device.free_bytes),
                                       job.target().gpu ? device.name : "this host", format_bytes(usable),
                                       job.target().gpu ? "" : " beside its batches and snapshots");
  if (plan.total_bytes() > usable) refuse(std::move(plan), limit, free);
  LOG(WARNING) << "The job would take " << format_bytes(wanted) << " of memory, but " << free << ". It is fitted to "
               << format_bytes(plan.total_bytes()) << " by recomputing values, which takes more time.";
  return {std::move(plan), usable};
}

void log_planned_memory(const Job& job, const JobPlan& plan) {
  int64_t caffe_bytes = 0;
  for (const auto& runner : job.runners()) caffe_bytes += runner->net().memory_required_for_data();
  LOG(INFO) << fmt::format(
      "Memory in all: {} bytes ({}): {} of state, {} of arena, {} of staging. Caffe's figure for data alone is {}.",
      plan.total_bytes(), format_bytes(plan.total_bytes()), format_bytes(plan.state_bytes),
      format_bytes(plan.arena_bytes), format_bytes(plan.staging_bytes), format_bytes(caffe_bytes));
}

void log_device_memory(const DeviceInfo& before, const DeviceInfo& after, int64_t allocated_bytes) {
  const int64_t libraries = std::max<int64_t>(before.free_bytes - after.free_bytes - allocated_bytes, 0);
  LOG(INFO) << fmt::format(
      "GPU memory: the job holds {} and its libraries {}; CUDA itself and other processes hold {}; {} of {} is free.",
      format_bytes(allocated_bytes), format_bytes(libraries), format_bytes(before.total_bytes - before.free_bytes),
      format_bytes(after.free_bytes), format_bytes(after.total_bytes));
}

}  // namespace cortado
