#pragma once

#include <cstdint>
#include <functional>

namespace cortado::cpu {

int thread_count();

// Sets the number of threads for the length of a scope.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ~ThreadLimit();
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int before_ = thread_count();
};

// Calls body(begin, end) on ranges that cover [0, count), one for each thread that the work is worth. `work` is about
// the number of elements that the whole job reads and writes. The body must not throw.
void parallel_for(int64_t count, int64_t work, const std::function<void(int64_t, int64_t)>& body);

// Gives a thread the number of its next task, or -1 once none is left.
using NextTask = std::function<int64_t()>;

// For tasks of unequal length, or cores of unequal speed. Each thread starts on the range that parallel_for() would
// give it, and then helps with the others.
void share_tasks(int64_t count, int64_t work, const std::function<void(const NextTask&)>& body);

}  // namespace cortado::cpu
