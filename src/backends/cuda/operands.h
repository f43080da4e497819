#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "backends/kernel_operands.h"

namespace cortado::cuda {

// Throws a UserError that names the call.
void check(cudaError_t status, const char* call);
#define CORTADO_CUDA_CHECK(call) ::cortado::cuda::check((call), #call)

// One op of a BoundPlan.
struct Operands {
  const BoundPlan& bound;
  const Op& op;
  std::span<std::byte> scratch;
  int multiprocessors = 0;

  std::byte* input(size_t i) const { return bound.address(op.inputs[i]); }
  std::byte* output(size_t i) const { return bound.address(op.outputs[i]); }
  DType dtype() const { return bound.dtype(op.outputs[0]); }
  // For an op that does the same work on the same memory.
  Operands with(const Op& other) const { return {bound, other, scratch, multiprocessors}; }
};

inline kernels::ConvolutionOperands convolution_of(const Operands& operands) {
  return kernel_operands(*operands.op.as<ConvolutionOp>(), operands.op, operands.bound);
}

using Enqueue = std::function<void(cudaStream_t)>;
inline Enqueue in_turn(std::vector<Enqueue> parts) {
  return [parts = std::move(parts)](cudaStream_t stream) {
    for (const Enqueue& part : parts) part(stream);
  };
}

// An op, ready to be enqueued any number of times, also under graph capture.
struct Launch {
  Enqueue enqueue;
  std::string kernel;         // for the table of `cortado time`
  int64_t scratch_bytes = 0;  // how much of Operands::scratch it uses, from the start
  bool needs_host = false;    // it waits for the stream, so no graph can hold it
  // It uses the workspace buffers of its ops as the plan placed them, which the scratch need not cover.
  bool uses_own_workspace = false;
  bool joins_previous = false;  // it does nothing, since an earlier launch does its work too
  bool is_last_resort = false;  // a choice by rule takes it only if nothing else applies
  bool leaves_room = false;     // it takes half the card, so that other ops can run beside it

  static Launch joined() {
    return {.enqueue = [](cudaStream_t /*stream*/) {}, .joins_previous = true};
  }
};

}  // namespace cortado::cuda
