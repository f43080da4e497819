#pragma once

#include "backends/cuda/device.h"

namespace cortado::cuda {

// c [batch, m, n] = a [batch, m, k] x b [batch, k, n], with c row-major.
struct Product {
  struct Matrix {
    const std::byte* address = nullptr;
    bool transposed = false;  // stored column by column
    int64_t leading = 0, batch_stride = 0;
  };
  int64_t batch = 1, m = 0, n = 0, k = 0;
  Matrix a, b;
  std::byte* c = nullptr;
  const std::byte* bias = nullptr;  // [n], in the type of c, or null
  int64_t c_leading = 0;            // n, unless given
};

// cuBLAS 13.1 gives each part of a split sum floor(terms / parts) terms, rounded up to whole tiles. Where that needs no
// rounding, no part gets the remainder, and the result is wrong.
constexpr bool split_loses_terms(int64_t terms, int64_t parts, int64_t tile) {
  return parts > 1 && terms % parts != 0 && terms / parts % tile == 0;
}

// cuBLASLt's deterministic algorithms for a product in the op's storage type.
Family cublas_family(Device& device, const Product& product, const Operands& operands, int64_t scratch_limit);

Launch prepare_matmul(Device& device, const Operands& operands, bool tune);

}  // namespace cortado::cuda
