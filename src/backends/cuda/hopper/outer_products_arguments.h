// What the host and outer_products.cuh agree on. NVRTC reads it too, after arguments.h and tap_axis.h.
#pragma once

#ifndef __CUDACC_RTC__
#include "backends/cuda/hopper/arguments.h"
#include "backends/cuda/hopper/tap_axis.h"
#endif

namespace cortado::cuda::hopper {

constexpr int kOuterPixels = 32, kOuterBoxChannels = 32;  // of a box, which is square so that it can be turned in place
constexpr int kOuterBoxBytes = kOuterPixels * kLineBytes;
constexpr int kOuterABoxes = 8, kOuterBBoxes = 4, kOuterSlots = 4;
constexpr int kOuterSlotBytes = (kOuterABoxes + kOuterBBoxes) * kOuterBoxBytes;
constexpr int kOuterMergeThreads = 128;

// a and b are x and dy, either way round. The outermost axis of their maps counts boxes of channels.
struct OuterProductArguments {
  TensorMap a, b;
  float *partials, *result;
  int a_channels, b_channels;
  TapAxis rows, columns;
  int images, images_in_chunk;
  int splits;
  bool a_is_x;
};

}  // namespace cortado::cuda::hopper
