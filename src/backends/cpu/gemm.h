#pragma once

#include <cstdint>

namespace cortado::cpu {

// A batch of matrices as BLAS describes them, by rows.
struct Matrices {
  float* data = nullptr;
  int64_t batch_stride = 0;
  int64_t leading = 0;  // from one stored row to the next
  bool transposed = false;
};

// c = a b, or c += a b, for a [m, k] and b [k, n], on all threads.
struct Gemm {
  Matrices a, b, c;
  int64_t batch = 1, m = 0, n = 0, k = 0;
  bool accumulate = false;

  void run() const;
};

}  // namespace cortado::cpu
