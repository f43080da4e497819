// What the host and tapwise.cuh agree on. NVRTC reads it too, after arguments.h and tap_axis.h.
#pragma once

#ifndef __CUDACC_RTC__
#include "backends/cuda/hopper/arguments.h"
#include "backends/cuda/hopper/tap_axis.h"
#endif

namespace cortado::cuda::hopper {

constexpr int kTapAxes = 4;           // columns, rows, planes and images
constexpr int kMostTapsOfAxis = 32;   // a lane looks at each
constexpr int kMostSummedTaps = 128;  // of a weight gradient
constexpr int kSummedPixels = 64;     // in one of its boxes
constexpr int kTapwiseMergeThreads = 128, kTurnedSide = 32;

// A block multiplies rows of a with columns of b. In a weight gradient they are channels of dy and of x. Otherwise a
// has the input's pixels, and b is the weights.
struct TapwiseArguments {
  TensorMap a, b, result;
  const void* bias;
  void* weights;  // or their gradient
  void* scratch;  // the weights turned round, or partial sums as [channel of dy][part][channel of x]
  TapAxis axes[kTapAxes];
  int x_channels, y_channels, taps;
  int box_pixels;
  bool relu;
  // The pixels of a tap of a weight gradient are shared by its parts, which end where the next tap's begin.
  short first_parts[kMostSummedTaps + 1];
};

}  // namespace cortado::cuda::hopper
