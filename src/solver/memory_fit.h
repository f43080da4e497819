#pragma once

#include <cstdint>
#include <memory>

#include "backends/backend.h"
#include "cortado/error.h"
#include "memory/plan.h"

namespace cortado {

class Job;

// The refusal of a job that no plan fits, with what is needed to advise on it.
class DoesNotFit : public UserError {
 public:
  DoesNotFit(UserError error, JobPlan smallest, int64_t limit_bytes)
      : UserError(std::move(error)), plan_(std::make_shared<JobPlan>(std::move(smallest))), limit_bytes_(limit_bytes) {}

  // The smallest that was found.
  const JobPlan& plan() const { return *plan_; }
  // The budget, or what is free for the job if that is less.
  int64_t limit_bytes() const { return limit_bytes_; }

 private:
  std::shared_ptr<const JobPlan> plan_;
  int64_t limit_bytes_;
};

struct FittedPlan {
  JobPlan plan;
  int64_t budget_bytes = 0;  // 0 if none was given or needed
};

// Plans within the job's budget, and within the device's free memory where that is less. Allocates nothing there.
// Throws DoesNotFit.
FittedPlan fit_to_memory(Job& job, const DeviceInfo& device);

// The true total, beside Caffe's figure.
void log_planned_memory(const Job& job, const JobPlan& plan);
// What a GPU held before and after the job's set-up.
void log_device_memory(const DeviceInfo& before, const DeviceInfo& after, int64_t allocated_bytes);

}  // namespace cortado
