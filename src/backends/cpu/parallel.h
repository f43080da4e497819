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

}  // namespace cortado::cpu
