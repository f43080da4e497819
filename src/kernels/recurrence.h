#ifndef CORTADO_KERNELS_RECURRENCE_H
#define CORTADO_KERNELS_RECURRENCE_H

// One step of one unit of a RecurrenceOp, for the host and the device. The CUDA module compiles this text at run time,
// after kernels/pointwise.h.

#ifndef __CUDACC_RTC__
#include "kernels/pointwise.h"
#endif

namespace cortado::kernels {

// ir/op.h gives the shapes. What has no type here has that of the activations.
struct RecurrenceOperands {
  const void *inputs, *weights;  // the gates' inputs, or the gradient of the hidden states
  const float *cont, *bias;
  const void* first_hidden;
  const float* first_cell;
  void* results;  // the hidden states, or the gradient of the gates' inputs
  float* last_cell;
  // What the gradient reads. Null in a pass that has none.
  void* gates;
  float* cells;
  int steps, streams, units;
  int bias_stride;  // from one stream to the next
};

// `Math` has sigmoid() and tanh(). A cell with four gates is an LSTM's, in the order i, f, o, g.

// Returns the hidden state, and moves `cell` on.
template <typename Math>
CORTADO_HOST_DEVICE float step_forward(const float (&gates)[4], float cont, float& cell) {
  cell = cont * Math::sigmoid(gates[1]) * cell + Math::sigmoid(gates[0]) * Math::tanh(gates[3]);
  return Math::sigmoid(gates[2]) * Math::tanh(cell);
}
template <typename Math>
CORTADO_HOST_DEVICE float step_forward(const float (&gates)[1], float /*cont*/, float& /*cell*/) {
  return Math::tanh(gates[0]);
}

// Replaces the gates' inputs by their gradients, and takes `d_cell` back to before the step.
template <typename Math>
CORTADO_HOST_DEVICE void step_backward(float (&gates)[4], float cont, float last_cell, float d_hidden, float& d_cell) {
  const float input = Math::sigmoid(gates[0]), forget = Math::sigmoid(gates[1]), output = Math::sigmoid(gates[2]);
  const float candidate = Math::tanh(gates[3]), squashed = Math::tanh(cont * forget * last_cell + input * candidate);
  const float total = d_cell + d_hidden * output * (1 - squashed * squashed);
  d_cell = total * cont * forget;
  gates[0] = total * candidate * input * (1 - input);
  gates[1] = d_cell * last_cell * (1 - forget);
  gates[2] = d_hidden * squashed * output * (1 - output);
  gates[3] = total * input * (1 - candidate * candidate);
}
template <typename Math>
CORTADO_HOST_DEVICE void step_backward(float (&gates)[1], float /*cont*/, float /*last_cell*/, float d_hidden,
                                       float& /*d_cell*/) {
  const float hidden = Math::tanh(gates[0]);
  gates[0] = d_hidden * (1 - hidden * hidden);
}

}  // namespace cortado::kernels

#endif  // CORTADO_KERNELS_RECURRENCE_H
