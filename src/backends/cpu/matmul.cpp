#include <algorithm>

#include "backends/cpu/gemm.h"
#include "backends/cpu/tasks.h"
#include "cortado/error.h"

namespace cortado::cpu {
namespace {

Matrices matrices(const View& view, const BoundPlan& bound) {
  CORTADO_ASSERT(bound.dtype(view) == DType::kF32);
  const int64_t rows = view.shape[1], columns = view.shape[2];
  const bool by_rows = columns == 1 || view.strides[2] == 1;
  return {reinterpret_cast<float*>(bound.address(view)), view.strides[0],
          by_rows ? std::max(view.strides[1], columns) : std::max(view.strides[2], rows), !by_rows};
}

}  // namespace

Task prepare(const MatmulOp& /*matmul*/, const Operands& operands) {
  const Op& op = operands.op;
  const Shape& shape = op.outputs[0].shape;
  const Gemm gemm = {.a = matrices(op.inputs[0], operands.bound),
                     .b = matrices(op.inputs[1], operands.bound),
                     .c = matrices(op.outputs[0], operands.bound),
                     .batch = shape[0],
                     .m = shape[1],
                     .n = shape[2],
                     .k = op.inputs[0].shape[2]};
  return {[gemm] { gemm.run(); }, "oneDNN sgemm"};
}

}  // namespace cortado::cpu
