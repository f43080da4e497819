// What the host and depthwise.cuh agree on. NVRTC reads it too, after arguments.h and epilogue_layout.h.
#pragma once

#ifndef __CUDACC_RTC__
#include "backends/cuda/epilogue_layout.h"
#include "backends/cuda/hopper/arguments.h"
#endif

namespace cortado::cuda::hopper {

constexpr int kDepthwiseThreads = 128, kDepthwiseBlocks = 3;  // on one multiprocessor
constexpr int kThreadColumns = 2;
constexpr int kMostDepthwiseSlots = 4;
constexpr int kMergedWeights = 8, kDepthwiseMergeThreads = 256;  // of a block that adds up partial sums

// One axis of a filter, as a tile of outputs sees it. For a data gradient, the outputs are dx and the inputs dy.
struct DepthwiseAxis {
  bool is_gradient;
  int taps, stride;
  int phase;  // of a data gradient: the padding modulo the stride

  constexpr int lead() const { return (taps - 1 - phase) / stride; }
  constexpr int inputs_for(int outputs) const {
    return is_gradient ? (outputs - 1 + phase) / stride + lead() + 1 : (outputs - 1) * stride + taps;
  }
  constexpr int first_input(int pad) const { return is_gradient ? pad / stride - lead() : -pad; }
  // From one tile's inputs to the next one's.
  constexpr int input_step(int outputs) const { return is_gradient ? outputs / stride : outputs * stride; }
  // Which of a tile's inputs an output meets at a tap, or -1.
  constexpr int input_at(int output, int tap) const {
    if (!is_gradient) return output * stride + tap;
    const int spread = output + phase - tap + lead() * stride;
    return spread >= 0 && spread % stride == 0 ? spread / stride : -1;
  }
};

struct DepthwiseArguments {
  TensorMap input, dy;  // the second only for a weight gradient
  void *weights, *partials;
  EpilogueLayout layout;
  int height, width;  // of the outputs
  int top, left;      // of the first tile's inputs
  int workers, across, down, tiles;
  int box_width, input_bytes, copied_bytes, slots, slot_bytes;
  int splits;
  bool goes_backwards;
};

}  // namespace cortado::cuda::hopper
