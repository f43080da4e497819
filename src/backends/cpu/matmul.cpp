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
                     .k = op.inputs[0].shape[2],
                     .accumulate = op.inputs.size() > 2};
  const float* bias = gemm.accumulate ? reinterpret_cast<const float*>(operands.bound.address(op.inputs[2])) : nullptr;
  const auto run = [gemm, bias] {
    for (int64_t row = 0; bias != nullptr && row < gemm.batch * gemm.m; ++row)
      std::copy_n(bias, gemm.n, gemm.c.data + row * gemm.n);
    gemm.run();
  };
  return {run, "oneDNN sgemm"};
}

}  // namespace cortado::cpu
