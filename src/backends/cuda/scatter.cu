#include "backends/cuda/gpu_device.cuh"
#include "backends/cuda/own_kernels.h"
#include "backends/kernel_operands.h"
#include "kernels/scatter.h"

namespace cortado::cuda {
namespace {

Launch after_zeroing_result(Launch launch, const Operands& operands) {
  const auto bytes = static_cast<size_t>(operands.bound.program().bytes_of(operands.op.outputs[0]));
  return {[enqueue = launch.enqueue, result = operands.output(0), bytes](cudaStream_t stream) {
            CORTADO_CUDA_CHECK(cudaMemsetAsync(result, 0, bytes, stream));
            enqueue(stream);
          },
          launch.kernel};
}

}  // namespace

Launch prepare(const ScatterAddRowsOp& scatter, const Operands& operands) {
  // Every cell reads all the indices, so more of them would only queue behind each other.
  constexpr int kCellsPerMultiprocessor = 512;
  const kernels::ScatterRowsOperands p = kernel_operands(scatter, operands.op, operands.bound);
  const int cells = kCellsPerMultiprocessor * kernels::greatest(operands.multiprocessors, 1);
  return after_zeroing_result(kernels::launch_scatter_add_rows(p, cells, GpuDevice(operands)), operands);
}

Launch prepare(const ScatterPlanesOp& scatter, const Operands& operands) {
  const kernels::ScatterPlanes kernel = kernel_operands(scatter, operands.op, operands.bound);
  return after_zeroing_result(GpuDevice(operands).launch("scatter planes", kernel), operands);
}

}  // namespace cortado::cuda
