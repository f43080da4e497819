#pragma once

#include <cstdint>

#include "report/job_description.h"
#include "solver/memory_fit.h"

namespace cortado {

// A batch size of the main net that fits in `limit_bytes`, with recomputation, while the next does not; 0 if none does.
// `total_bytes` is the job's own total under that limit.
int64_t largest_batch(const JobDescription& description, const Job& job, int64_t total_bytes, int64_t limit_bytes);

// The refusal, with the largest items, and the batch size or precision that would fit.
UserError with_advice(const DoesNotFit& refusal, const JobDescription& description);

// Returns what `start` does. If it throws DoesNotFit, that gets the advice.
template <typename Start>
auto start_or_advise(const JobDescription& description, Start start) {
  try {
    return start();
  } catch (const DoesNotFit& refusal) {
    throw with_advice(refusal, description);
  }
}

}  // namespace cortado
