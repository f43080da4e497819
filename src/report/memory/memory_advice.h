#pragma once

#include <cstdint>
#include <functional>

#include "report/job_description.h"

namespace cortado {

// A batch size of the main net that fits in `limit_bytes`, with recomputation, while the next does not; 0 if none does.
// `plan` is the job's own under that limit.
int64_t largest_batch(const JobDescription& description, const Job& job, const JobPlan& plan, int64_t limit_bytes);

// Calls `start`. If that throws DoesNotFit, the error gains the largest items, and the batch size or precision that
// would fit.
void start_or_advise(const JobDescription& description, const std::function<void()>& start);

}  // namespace cortado
