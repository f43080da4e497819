#pragma once

#include <cstdint>

// This program has a stand-in for NCCL, and for the few calls of CUDA that the module makes. Ranks are threads, and a
// GPU's memory is the host's. A collective ends once all ranks have made the same call. If their calls differ in kind
// or size, it never ends, and the communicators report an error.
namespace cortado::nccl_stand_in {

// For the communicators that are made next. From that sum on, counted from 0, no collective ends until it is aborted,
// and it then leaves wrong numbers. A `silent` failure is not reported.
void break_link_at_sum(int64_t sum, bool silent = false);
// Makes the next attempts to join fail, as they do with too little shared memory.
void refuse_to_join();
// Forgets both.
void reset();

}  // namespace cortado::nccl_stand_in
