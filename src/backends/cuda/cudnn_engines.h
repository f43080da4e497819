#pragma once

#include "backends/cuda/device.h"

namespace cortado::cuda {

// The operands of a convolution, whichever of them it computes.
struct ConvolutionProblem {
  const ConvolutionOp& op;
  const View &x, &weights, &y;
  const View* bias = nullptr;  // with op.relu, in the same kernel
};

// cuDNN's deterministic engines for a convolution, best first by its heuristics. An engine that must be compiled
// costs half a second, so those are a family of their own, for when nothing else serves well.
struct CudnnFamilies {
  Family ready, compiled;
};
CudnnFamilies cudnn_families(Device& device, const ConvolutionProblem& problem, const Operands& operands,
                             int64_t scratch_limit);

}  // namespace cortado::cuda
