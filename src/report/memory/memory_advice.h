#pragma once

#include <cstdint>
#include <functional>

#include "report/job_description.h"

namespace cortado {

// The largest batch size of the main net that fits the job's budget; 0 if none does. `plan` is the job's own.
// For a deep net, only sizes of up to three binary digits are tried (... 6, 7, 8, 10, 12, 14, 16, 20 ...), and its own.
int64_t largest_batch(const JobDescription& description, const Job& job, const JobPlan& plan);
// Whether each plan takes so long that the search is coarse.
bool is_deep(const JobPlan& plan);

// Calls `start`. If that throws DoesNotFit, the error gains the largest items, and the budget, batch size or precision
// that would fit.
void start_or_advise(const JobDescription& description, const std::function<void()>& start);

}  // namespace cortado
