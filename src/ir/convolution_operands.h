#pragma once

#include "ir/op.h"

namespace cortado {

// A ConvolutionOp's operands by their part in y = x * weights, whichever of them, or whose gradient, it computes.
struct ConvolutionOperands {
  const View &x, &weights, &y;
};

inline ConvolutionOperands convolution_operands(const Op& op) {
  switch (op.as<ConvolutionOp>()->kind) {
    case ConvolutionOp::Kind::kForward:
      return {op.inputs[0], op.inputs[1], op.outputs[0]};
    case ConvolutionOp::Kind::kDataGradient:
      return {op.outputs[0], op.inputs[1], op.inputs[0]};
    default:
      return {op.inputs[0], op.outputs[0], op.inputs[1]};
  }
}

}  // namespace cortado
