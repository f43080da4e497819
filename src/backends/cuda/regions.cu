#include "backends/cuda/gpu_device.cuh"
#include "backends/cuda/own_kernels.h"
#include "backends/region_operands.h"

namespace cortado::cuda {

Launch prepare(const RegionPoolOp& /*pool*/, const Operands& operands) {
  const kernels::RegionOperands p = region_operands(operands.op, operands.bound);
  return kernels::with_float_type(operands.bound.dtype(operands.op.inputs[0]), [&](auto element) {
    return kernels::launch_region_pooling<decltype(element)>(p, GpuDevice(operands));
  });
}

}  // namespace cortado::cuda
