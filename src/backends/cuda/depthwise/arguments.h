// What the host and the kernels of this folder agree on. NVRTC reads it too, so it includes nothing.
#pragma once

namespace cortado::cuda::depthwise {

constexpr int kThreads = 128;
constexpr int kMergedWeights = 32, kMergeLanes = 16;  // of a block that adds up partial sums

// Output i reads the inputs from i * stride - pad on. Offsets count elements.
struct Axis {
  int inputs, outputs, pad, tiles;
  int input_offset, output_offset;  // from one to the next
};

struct Arguments {
  const void* input;
  void* output;    // the weight gradient reads it: it is dy
  void* weights;   // [channel][tap], or their gradient
  float* scratch;  // the weights as [tap][channel], or partial gradients as [part][tap][channel]
  Axis planes, rows, columns;
  int input_image_offset, output_image_offset;
  int plane_stride, plane_dilation;
  int plane_taps, plane_weight_offset, first_weight;
  int all_taps;  // of the whole filter, of which a launch may use only some
  int tiles, parts;
  bool is_turned;  // the filter, for a data gradient
};

}  // namespace cortado::cuda::depthwise
