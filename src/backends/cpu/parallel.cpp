#include "backends/cpu/parallel.h"

#include <omp.h>

#include <algorithm>

namespace cortado::cpu {

int thread_count() { return omp_get_max_threads(); }

ThreadLimit::ThreadLimit(int threads) { omp_set_num_threads(threads); }
ThreadLimit::~ThreadLimit() { omp_set_num_threads(before_); }

void parallel_for(int64_t count, int64_t work, const std::function<void(int64_t, int64_t)>& body) {
  // Some microseconds, which is what waking a thread costs.
  constexpr int64_t kWorkPerThread = 1 << 15;
  const int64_t parts = std::min({count, work / kWorkPerThread, int64_t{thread_count()}});
  if (parts <= 1) {
    if (count > 0) body(0, count);
    return;
  }
  // The team keeps its full size, since the runtime ends the threads that a smaller one leaves out.
#pragma omp parallel for schedule(static, 1)
  for (int64_t part = 0; part < parts; ++part) body(count * part / parts, count * (part + 1) / parts);
}

}  // namespace cortado::cpu
