#include "backends/cuda/gpu_device.cuh"
#include "backends/cuda/own_kernels.h"
#include "backends/kernel_operands.h"
#include "kernels/lrn.h"

namespace cortado::cuda {

Launch prepare(const LrnOp& lrn, const Operands& operands) {
  const kernels::LrnOperands p = kernel_operands(lrn, operands.op, operands.bound);
  return kernels::with_float_type(
      p.dtype, [&](auto element) { return kernels::launch_lrn<decltype(element)>(p, GpuDevice(operands)); });
}

}  // namespace cortado::cuda
