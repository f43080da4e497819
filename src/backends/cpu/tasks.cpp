#include "backends/cpu/tasks.h"

#include <type_traits>

#include "cortado/error.h"

namespace cortado::cpu {

Task prepare(const CustomOp& custom, const Operands& operands) {
  KernelArguments arguments;
  for (const View& view : operands.op.inputs) {
    arguments.inputs.push_back(reinterpret_cast<const float*>(operands.bound.address(view)));
    arguments.input_shapes.push_back(view.shape);
  }
  for (const View& view : operands.op.outputs) {
    arguments.outputs.push_back(reinterpret_cast<float*>(operands.bound.address(view)));
    arguments.output_shapes.push_back(view.shape);
  }
  if (!custom.kernel.host) throw UserError("the kernel '{}' has no code for the CPU", custom.kernel.name);
  return {[&custom, arguments] { custom.kernel.host(arguments); }, custom.kernel.name};
}

Task prepare_task(const BoundPlan& bound, size_t index) {
  const Op& op = bound.program().ops[index];
  return std::visit(
      [&](const auto& kind) -> Task {
        if constexpr (std::is_same_v<decltype(kind), const ConcatOp&> ||
                      std::is_same_v<decltype(kind), const CallOp&>) {
          fail_assertion(__FILE__, __LINE__, "concatenations to be lowered, and calls to be left to the Engine");
        } else {
          return prepare(kind, {bound, op, bound.scratch(index)});
        }
      },
      op.kind);
}

}  // namespace cortado::cpu
