#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "backends/backend.h"
#include "cortado/error.h"
#include "memory/plan.h"

namespace cortado {

// What a job has to fit.
struct MemoryLimit {
  int64_t bytes = 0;
  bool is_host_memory = false;  // and so holds the batches that are read ahead, too

  int64_t bytes_beside_plan(int64_t read_ahead_bytes) const { return is_host_memory ? read_ahead_bytes : 0; }
};

// The refusal of a job that no plan fits, with what is needed to advise on it.
class DoesNotFit : public UserError {
 public:
  DoesNotFit(UserError error, JobPlan smallest, MemoryLimit limit, bool fits_free_memory)
      : UserError(std::move(error)),
        plan_(std::make_shared<JobPlan>(std::move(smallest))),
        limit_(limit),
        fits_free_memory_(fits_free_memory) {}

  // The smallest. Its total is the least budget that the job meets.
  const JobPlan& plan() const { return *plan_; }
  // The budget, or what is free for the job if that is less.
  const MemoryLimit& limit() const { return limit_; }
  // Whether the budget is the only obstacle.
  bool fits_free_memory() const { return fits_free_memory_; }

 private:
  std::shared_ptr<const JobPlan> plan_;
  MemoryLimit limit_;
  bool fits_free_memory_;
};

// What fitting needs to know of a job.
struct MemoryRequest {
  bool gpu = false;
  bool has_bf16 = true;
  int64_t budget_bytes = 0;        // 0 for none
  int64_t read_ahead_bytes = 0;    // of batches on the host
  int64_t host_reserve_bytes = 0;  // that the job's owner will take later
  std::function<JobPlan(int64_t budget_bytes)> plan_within;
};

struct FittedPlan {
  JobPlan plan;
  int64_t budget_bytes = 0;  // 0 if none was given or needed
};

// Plans within the job's budget, and within the device's free memory where that is less. Allocates nothing there.
// Throws DoesNotFit.
FittedPlan fit_to_memory(const MemoryRequest& request, const DeviceInfo& device);

// The true total, beside Caffe's figure.
void log_planned_memory(const JobPlan& plan, int64_t caffe_bytes);
// What a GPU held before and after the job's set-up.
void log_device_memory(const DeviceInfo& before, const DeviceInfo& after, int64_t allocated_bytes);

}  // namespace cortado
