#include "ir/recurrent_ops.h"

#include "cortado/error.h"
#include "ir/primitives.h"
#include "ir/zero_padding.h"

namespace cortado {
namespace {

Value dense_rows(Value x, DType type) { return x.builder().dense(x, row_major(x.shape().rank()), type); }

}  // namespace

Recurrence::Recurrence(RecurrenceOp::Cell cell, Value inputs, Value bias, Value weights, Value cont,
                       const std::vector<Value>& first_state)
    : op_{cell},
      // The CPU would only widen narrow operands again.
      type_(inputs.builder().target().gpu ? inputs.builder().target().activation_type() : DType::kF32),
      units_(inputs.shape()[3]) {
  Builder& builder = inputs.builder();
  CORTADO_ASSERT(inputs.shape()[2] == op_.gates() && static_cast<int>(first_state.size()) == op_.states());
  const int64_t vector = builder.target().gpu ? 16 / size_of(type_) : 1;
  padded_units_ = (units_ + vector - 1) / vector * vector;
  weights_ = padded(padded(weights), 1);
  cont_ = dense_rows(cont, DType::kF32);

  const Shape gates = inputs.shape().with(3, padded_units_), sequence = gates.sub(0, 2).append(padded_units_);
  std::vector<Value> operands = {dense_rows(padded(inputs), type_), dense_rows(weights_, type_), cont_,
                                 dense_rows(padded(bias), DType::kF32), dense_rows(padded(first_state[0]), type_)};
  std::vector<Builder::OutputSpec> outputs = {{sequence, type_, row_major(3)}, {gates, type_, row_major(4)}};
  if (cell == RecurrenceOp::Cell::kLstm) {
    operands.push_back(dense_rows(padded(first_state[1]), DType::kF32));
    outputs.insert(outputs.begin() + 1, {sequence.sub(1, 3), DType::kF32, row_major(2)});
    outputs.push_back({sequence, DType::kF32, row_major(3)});
  }
  results_ = builder.emit(op_, "recurrence", operands, outputs);
}

std::vector<Value> Recurrence::last_state() const {
  const int64_t steps = cont_.shape()[0];
  std::vector<Value> state = {rows(slice(hidden(), 0, steps - 1, steps), 2)};
  if (op_.states() > 1) state.push_back(unpadded(results_[1]));
  return state;
}

Value Recurrence::input_gradient(Value d_hidden) const {
  // A GPU's kernels read the terms of a sum side by side. oneDNN is twice as fast on the weights as they lie.
  const Value weights = d_hidden.builder().target().gpu ? dense_rows(permute(weights_, {2, 0, 1}), type_)
                                                        : permute(dense_rows(weights_, type_), {2, 0, 1});
  std::vector<Value> operands = {dense_rows(padded(d_hidden), type_), weights, cont_};
  operands.insert(operands.end(), results_.begin() + op_.states(), results_.end());
  return unpadded(d_hidden.builder().emit(RecurrenceOp{op_.cell, /*gradient=*/true}, "recurrence gradient", operands,
                                          {{operands[3].shape(), type_, row_major(4)}})[0]);
}

// A unit whose inputs and weights are zero stays zero, and so does its gradient.
Value Recurrence::padded(Value x, int axis) const { return zero_padded(x, axis, padded_units_); }

RecurrenceWorkspace::RecurrenceWorkspace(const Op& op, bool gpu) {
  constexpr int64_t kLibraryBytes = int64_t{4} << 20, kPartAlignment = 256;
  const Shape& weights = op.inputs[1].shape;
  const int64_t streams = op.inputs[0].shape[1], units = op.inputs[0].shape[-1];
  const auto bytes_of = [&](int64_t width) {
    return (4 * streams * width + kPartAlignment - 1) / kPartAlignment * kPartAlignment;
  };
  const int64_t depth = op.outputs[0].shape.count(2, op.outputs[0].shape.rank());
  carry = gpu ? kLibraryBytes : 0;
  state = carry + bytes_of(units);
  products = state + (gpu ? bytes_of(depth) : 0);
  // A GPU leaves a gradient's product in a part for each gate.
  bytes = products + bytes_of(std::max(weights.count() / depth, gpu ? depth : 0));
}

}  // namespace cortado
