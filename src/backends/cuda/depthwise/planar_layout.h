// How the planar kernels lay their operands out in the scratch. NVRTC reads it too, after banded_layout.h.
//
// Each axis of the output is cut into lattices, one for each step of a dilation, and those into segments. One segment
// of each axis of one image is a strip, and 16 strips are a bundle. A stride splits x into phases, which meet different
// taps. Within a phase of a strip, the convolution then has no stride, dilation or padding.
//
// A copy is [channel][bundle][phase][plane][row][column] in runs, and holds each as the lanes of a warp need it.
#pragma once

#ifndef __CUDACC_RTC__
#include "backends/cuda/depthwise/arguments.h"
#include "backends/cuda/depthwise/banded_layout.h"
#endif

namespace cortado::cuda::depthwise::planar {

constexpr int kPlanarWarps = 8, kPlanarThreads = 32 * kPlanarWarps;  // of a block
constexpr int kRunBytes = 256;

// Along one axis, element i of a copy lies at origin + lattice + phase + (segment * length + i) * step in the tensor.
struct Side {
  int size, origin, step, phases;
  int skipped, stored;  // what is padding for all strips is left out, before and after those stored
};

// Tap u of a phase is tap first_tap + phase + u * tap_step of the filter, if there is such a one.
struct Line {
  int lattices, segments, length;
  int taps, first_tap, tap_step, all_taps;
  Side input, output;
  int run = 1;  // the size of one along this axis

  constexpr int runs(int elements) const { return (elements + run - 1) / run; }
  constexpr int span() const { return banded::span_of(taps, run); }
  // With the zeros on both sides that the pixels of two runs can meet.
  constexpr int padded_taps() const { return (span() + 1) * run - 1; }
  constexpr int phases() const { return input.phases * output.phases; }
};

struct PlanarArguments {
  Arguments tensors;
  void *input, *output;  // the copies, which hold a chunk of the bundles
  unsigned* words;       // the filters, as [channel][phase][plane][row][word]
  int first_bundle, bundles;
};

}  // namespace cortado::cuda::depthwise::planar
