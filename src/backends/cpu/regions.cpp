#include "backends/cpu/host_device.h"
#include "backends/region_operands.h"

namespace cortado::cpu {

Task prepare(const RegionPoolOp& /*pool*/, const Operands& operands) {
  const kernels::RegionOperands p = region_operands(operands.op, operands.bound);
  return kernels::with_float_type(operands.bound.dtype(operands.op.inputs[0]), [&](auto element) {
    return kernels::launch_region_pooling<decltype(element)>(p, HostDevice<16>(operands.op));
  });
}

}  // namespace cortado::cpu
