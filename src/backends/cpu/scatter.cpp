#include "kernels/scatter.h"

#include <algorithm>

#include "backends/cpu/host_device.h"
#include "backends/kernel_operands.h"

namespace cortado::cpu {
namespace {

Task after_zeroing_result(Task task, const Operands& operands) {
  const View& result = operands.op.outputs[0];
  return {[run = std::move(task.run), memory = operands.bound.address(result),
           bytes = operands.bound.program().bytes_of(result)] {
            std::fill_n(memory, bytes, std::byte{0});
            run();
          },
          std::move(task.kernel)};
}

}  // namespace

Task prepare(const ScatterAddRowsOp& scatter, const Operands& operands) {
  const kernels::ScatterRowsOperands p = kernel_operands(scatter, operands.op, operands.bound);
  return after_zeroing_result(kernels::launch_scatter_add_rows(p, thread_count(), HostDevice<16>(operands.op)),
                              operands);
}

Task prepare(const ScatterPlanesOp& scatter, const Operands& operands) {
  const kernels::ScatterPlanes kernel = kernel_operands(scatter, operands.op, operands.bound);
  return after_zeroing_result(HostDevice(operands.op).launch("scatter planes", kernel), operands);
}

}  // namespace cortado::cpu
