#include "backends/cpu/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <vector>

namespace cortado::cpu {
namespace {

int64_t parts_for(int64_t count, int64_t work) {
  // Some microseconds, which is what waking a thread costs.
  constexpr int64_t kWorkPerThread = 1 << 15;
  return std::clamp<int64_t>(std::min(count, work / kWorkPerThread), 1, thread_count());
}

}  // namespace

int thread_count() { return omp_get_max_threads(); }

ThreadLimit::ThreadLimit(int threads) { omp_set_num_threads(threads); }
ThreadLimit::~ThreadLimit() { omp_set_num_threads(before_); }

void parallel_for(int64_t count, int64_t work, const std::function<void(int64_t, int64_t)>& body) {
  const int64_t parts = parts_for(count, work);
  if (parts <= 1) {
    if (count > 0) body(0, count);
    return;
  }
  // The team keeps its full size, since the runtime ends the threads that a smaller one leaves out.
#pragma omp parallel for schedule(static, 1)
  for (int64_t part = 0; part < parts; ++part) body(count * part / parts, count * (part + 1) / parts);
}

void share_tasks(int64_t count, int64_t work, const std::function<void(const NextTask&)>& body) {
  struct alignas(64) Range {
    std::atomic<int64_t> next;
    int64_t end;
  };
  const int64_t parts = parts_for(count, work);
  std::vector<Range> ranges(parts);
  for (int64_t part = 0; part < parts; ++part) {
    ranges[part].next.store(count * part / parts, std::memory_order_relaxed);
    ranges[part].end = count * (part + 1) / parts;
  }
  parallel_for(parts, work, [&](int64_t own, int64_t /*end*/) {
    int64_t emptied = 0;
    body([&]() -> int64_t {
      for (; emptied < parts; ++emptied) {
        Range& range = ranges[(own + emptied) % parts];
        if (const int64_t task = range.next.fetch_add(1, std::memory_order_relaxed); task < range.end) return task;
      }
      return -1;
    });
  });
}

}  // namespace cortado::cpu
