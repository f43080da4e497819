#pragma once

#include <cstdint>
#include <memory>

#include "backends/backend.h"
#include "cortado/error.h"
#include "memory/plan.h"

namespace cortado {

class Job;

// What a job has to fit.
struct MemoryLimit {
  int64_t bytes = 0;
  bool is_host_memory = false;  // and so holds the batches that are read ahead, too

  int64_t bytes_beside_plan(const Job& job) const;
  // Never 0, which would mean no budget.
  int64_t for_plan_of(const Job& job) const;
};

// The refusal of a job that no plan fits, with what is needed to advise on it.
class DoesNotFit : public UserError {
 public:
  DoesNotFit(UserError error, JobPlan smallest, MemoryLimit limit)
      : UserError(std::move(error)), plan_(std::make_shared<JobPlan>(std::move(smallest))), limit_(limit) {}

  // The smallest that was found.
  const JobPlan& plan() const { return *plan_; }
  // The budget, or what is free for the job if that is less.
  const MemoryLimit& limit() const { return limit_; }

 private:
  std::shared_ptr<const JobPlan> plan_;
  MemoryLimit limit_;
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
