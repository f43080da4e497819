#include "backends/cpu/gemm.h"

#include <dnnl.h>

#include <atomic>

#include "backends/cpu/parallel.h"
#include "cortado/error.h"

namespace cortado::cpu {

void Gemm::run() const {
  std::atomic<bool> failed = false;
  // oneDNN divides a product among threads itself, unless it is called from a team of threads.
  const bool few = batch < thread_count() && batch < 8;
  parallel_for(batch, few ? 0 : batch * m * n * k / 8, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const dnnl_status_t status = dnnl_sgemm(a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', m, n, k, 1,
                                              a.data + i * a.batch_stride, a.leading, b.data + i * b.batch_stride,
                                              b.leading, accumulate ? 1 : 0, c.data + i * c.batch_stride, c.leading);
      if (status != dnnl_success) failed = true;
    }
  });
  if (failed) throw UserError("oneDNN could not multiply a {}x{} matrix by a {}x{} one", m, k, k, n);
}

}  // namespace cortado::cpu
