#include "job/memory_fit.h"

#include <glog/logging.h>

#include <algorithm>

#include "base/byte_size.h"

namespace cortado {
namespace {

// Libraries load kernels and make handles as they go. What a host calls free is only an estimate, and it kills a
// process that finds it wrong.
MemoryLimit free_memory(const MemoryRequest& request, const DeviceInfo& device) {
  constexpr int64_t kForLibraries = int64_t{384} << 20;
  const int64_t free = device.free_bytes, held_back = std::min(kForLibraries, free / 4);
  if (request.gpu) return {free - held_back};
  return {free - std::max(held_back, free / 16) - request.host_reserve_bytes, /*is_host_memory=*/true};
}

[[noreturn]] void refuse(const MemoryRequest& request, JobPlan plan, MemoryLimit limit, bool fits_free_memory,
                         const std::string& obstacle) {
  UserError error =
      UserError("the job needs at least {} of memory ({} for weights and other state, {} for the rest), but {}",
                format_bytes(plan.total_bytes()), format_bytes(plan.state_bytes),
                format_bytes(plan.total_bytes() - plan.state_bytes), obstacle)
          .hint(fmt::format("try a smaller --batch_size with a larger iter_size, or --precision={}; "
                            "'cortado memory' shows where the bytes go",
                            request.has_bf16 ? "bf16" : "fp16"));
  throw DoesNotFit(std::move(error), std::move(plan), limit, fits_free_memory);
}

}  // namespace

FittedPlan fit_to_memory(const MemoryRequest& request, const DeviceInfo& device) {
  const MemoryLimit limit = free_memory(request, device);
  // Never 0, which would mean no budget.
  const int64_t usable = std::max<int64_t>(limit.bytes - limit.bytes_beside_plan(request.read_ahead_bytes), 1);
  const int64_t budget = request.budget_bytes;
  JobPlan plan = request.plan_within(budget);
  const int64_t wanted = plan.total_bytes();
  if (budget > 0 && wanted > budget && budget <= usable) {
    refuse(request, std::move(plan), {budget}, wanted <= usable, "its memory budget is " + format_bytes(budget));
  }
  if (wanted <= usable) return {std::move(plan), budget};

  // A plan that misses its budget is the smallest already.
  if (budget == 0 || wanted <= budget) plan = request.plan_within(usable);
  const std::string free = fmt::format("{} is free on {}, of which a job can use {}{}", format_bytes(device.free_bytes),
                                       request.gpu ? device.name : "this host", format_bytes(usable),
                                       request.gpu ? "" : " beside its batches and snapshots");
  if (plan.total_bytes() > usable) refuse(request, std::move(plan), limit, /*fits_free_memory=*/false, free);
  LOG(WARNING) << "The job would take " << format_bytes(wanted) << " of memory, but " << free << ". It is fitted to "
               << format_bytes(plan.total_bytes()) << " by recomputing values, which takes more time.";
  return {std::move(plan), usable};
}

void log_planned_memory(const JobPlan& plan, int64_t caffe_bytes) {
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
