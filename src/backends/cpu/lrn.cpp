#include "kernels/lrn.h"

#include "backends/cpu/host_device.h"
#include "backends/kernel_operands.h"

namespace cortado::cpu {

Step prepare(const LrnOp& lrn, const Operands& operands) {
  const kernels::LrnOperands p = kernel_operands(lrn, operands.op, operands.bound);
  return kernels::with_float_type(
      p.dtype, [&](auto element) { return kernels::launch_lrn<decltype(element)>(p, HostDevice(operands.op)); });
}

}  // namespace cortado::cpu
