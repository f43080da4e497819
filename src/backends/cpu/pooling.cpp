#include "kernels/pooling.h"

#include "backends/cpu/host_device.h"
#include "backends/kernel_operands.h"

namespace cortado::cpu {

Step prepare(const PoolOp& pool, const Operands& operands) {
  const kernels::PoolingOperands p = kernel_operands(pool, operands.op, operands.bound);
  return kernels::with_float_type(operands.bound.dtype(operands.op.outputs[0]), [&](auto element) {
    return kernels::launch_pooling<decltype(element)>(pool.kind, p, HostDevice(operands.op));
  });
}

}  // namespace cortado::cpu
