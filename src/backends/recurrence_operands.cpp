#include "backends/recurrence_operands.h"

namespace cortado {

kernels::RecurrenceOperands recurrence_operands(const Op& op, const BoundPlan& bound) {
  const RecurrenceOp& recurrence = *op.as<RecurrenceOp>();
  const auto address = [&](const std::vector<View>& views, size_t i) {
    return i < views.size() ? bound.address(views[i]) : nullptr;
  };
  const auto floats = [&](const std::vector<View>& views, size_t i) {
    return reinterpret_cast<float*>(address(views, i));
  };
  const Shape& shape = op.inputs[0].shape;
  kernels::RecurrenceOperands p = {.inputs = address(op.inputs, 0),
                                   .weights = address(op.inputs, 1),
                                   .cont = floats(op.inputs, 2),
                                   .results = address(op.outputs, 0),
                                   .steps = static_cast<int>(shape[0]),
                                   .streams = static_cast<int>(shape[1]),
                                   .units = static_cast<int>(shape[-1])};
  if (recurrence.gradient) {
    p.gates = address(op.inputs, 3);
    p.cells = floats(op.inputs, 4);
    return p;
  }
  p.bias = floats(op.inputs, 3);
  p.bias_stride = static_cast<int>(op.inputs[3].strides[0]);
  p.first_hidden = address(op.inputs, 4);
  p.first_cell = floats(op.inputs, 5);
  p.last_cell = recurrence.states() > 1 ? floats(op.outputs, 1) : nullptr;
  p.gates = address(op.outputs, recurrence.states());
  p.cells = floats(op.outputs, recurrence.states() + 1);
  return p;
}

}  // namespace cortado
