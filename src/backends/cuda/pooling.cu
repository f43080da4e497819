#include "backends/cuda/gpu_device.cuh"
#include "backends/cuda/own_kernels.h"
#include "backends/kernel_operands.h"
#include "kernels/pooling_launch.h"

namespace cortado::cuda {

Launch prepare(const PoolOp& pool, const Operands& operands) {
  const kernels::PoolingOperands p = kernel_operands(pool, operands.op, operands.bound);
  return kernels::with_float_type(operands.dtype(), [&](auto element) {
    return kernels::launch_pooling<decltype(element)>(pool.kind, p, GpuDevice(operands));
  });
}

}  // namespace cortado::cuda
