#include "backends/cpu/host_device.h"
#include "backends/segment_operands.h"

namespace cortado::cpu {

Task prepare(const SegmentOp& /*segment*/, const Operands& operands) {
  const Op& op = operands.op;
  const kernels::SegmentOperands p = segment_operands(op, operands.bound, operands.scratch);
  const HostDevice<16> device(op.inputs[1].shape[0] * p.segments.row_width + op.outputs[0].shape.count());
  const std::pair<Task, Task> stages = kernels::launch_segments(p, device);
  return {[stages] {
            stages.first.run();
            stages.second.run();
          },
          stages.first.kernel};
}

}  // namespace cortado::cpu
