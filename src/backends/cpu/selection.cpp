#include "backends/cpu/parallel.h"
#include "backends/cpu/tasks.h"
#include "backends/selection_operands.h"

namespace cortado::cpu {

// Each kernel goes over its row several times.
constexpr int64_t kVisits = 16;

Task prepare(const SelectionOp& /*selection*/, const Operands& operands) {
  const auto task_of = [&](const auto& kernel) -> Task {
    return {[kernel] {
              parallel_for(kernel.rows, kVisits * kernel.rows * kernel.length, [&](int64_t begin, int64_t end) {
                kernels::TeamMemory memory{};
                for (int64_t row = begin; row < end; ++row) kernel(kernels::SerialTeam<>{memory}, row);
              });
            },
            op_name(operands.op)};
  };
  return std::visit(task_of, selection_kernel(operands.op, operands.bound, operands.scratch));
}

}  // namespace cortado::cpu
