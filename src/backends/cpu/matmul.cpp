#include <dnnl.h>

#include <algorithm>
#include <atomic>

#include "backends/cpu/parallel.h"
#include "backends/cpu/steps.h"
#include "cortado/error.h"

namespace cortado::cpu {
namespace {

// A batch of matrices, as BLAS describes them.
struct Matrices {
  const float* data;
  int64_t batch_stride;
  char transposed;
  int64_t leading;
};

Matrices matrices(const View& view, const BoundPlan& bound) {
  CORTADO_ASSERT(bound.dtype(view) == DType::kF32);
  const int64_t rows = view.shape[1], columns = view.shape[2];
  const bool by_rows = columns == 1 || view.strides[2] == 1;
  return {reinterpret_cast<const float*>(bound.address(view)), view.strides[0], by_rows ? 'N' : 'T',
          by_rows ? std::max(view.strides[1], columns) : std::max(view.strides[2], rows)};
}

}  // namespace

Step prepare(const MatmulOp& /*matmul*/, const Operands& operands) {
  const Op& op = operands.op;
  const Matrices a = matrices(op.inputs[0], operands.bound), b = matrices(op.inputs[1], operands.bound);
  auto* c = reinterpret_cast<float*>(operands.bound.address(op.outputs[0]));
  const Shape& shape = op.outputs[0].shape;
  const int64_t batch = shape[0], m = shape[1], n = shape[2], k = op.inputs[0].shape[2];
  return {[=] {
            std::atomic<bool> failed = false;
            // oneDNN shares out a product itself, unless it is called from a team of threads.
            parallel_for(batch, batch < thread_count() ? 0 : batch * m * n * k / 8, [&](int64_t begin, int64_t end) {
              for (int64_t i = begin; i < end; ++i) {
                if (dnnl_sgemm(a.transposed, b.transposed, m, n, k, 1, a.data + i * a.batch_stride, a.leading,
                               b.data + i * b.batch_stride, b.leading, 0, c + i * m * n, n) != dnnl_success) {
                  failed = true;
                }
              }
            });
            if (failed) throw UserError("oneDNN could not multiply a {}x{} matrix by a {}x{} one", m, k, k, n);
          },
          "oneDNN sgemm"};
}

}  // namespace cortado::cpu
