#pragma once

#include <vector>

#include "base/dtype.h"
#include "ir/op.h"

namespace cortado {

// The time loop of a recurrent layer, as one op for each direction. With T steps, N streams, G gates and H units, the
// gates at step t are inputs[t] + bias + cont[t] * (weights x the hidden state before).
class Recurrence {
 public:
  // `inputs` is [T, N, G, H], `bias` [N or 1, G, H], `weights` [G, H, H] and `cont` [T, N]. A state is a list of
  // [N, H]: the hidden state, and for an LSTM the cell's.
  Recurrence(RecurrenceOp::Cell cell, Value inputs, Value bias, Value weights, Value cont,
             const std::vector<Value>& first_state);

  Value hidden() const { return unpadded(results_[0]); }  // [T, N, H]
  std::vector<Value> last_state() const;
  // Of `inputs`, given that of hidden().
  Value input_gradient(Value d_hidden) const;

 private:
  Value padded(Value x, int axis = -1) const;
  Value unpadded(Value x) const { return slice(x, -1, 0, units_); }

  RecurrenceOp op_;
  DType type_;
  int64_t units_, padded_units_;
  Value weights_, cont_;
  std::vector<Value> results_;
};

// How a RecurrenceOp's workspace is cut up, where it runs one step at a time.
struct RecurrenceWorkspace {
  RecurrenceWorkspace(const Op& op, bool gpu);

  // Offsets of what passes from step to step: the cells or their gradient, the step's result, and its product with the
  // weights. A library's own scratch comes before them.
  int64_t carry, state, products;
  int64_t bytes;
};

}  // namespace cortado
