// What the host and the kernels of this folder agree on. NVRTC reads it too, so it includes nothing.
//
// The input is x, or dy for a data gradient. A dilation cuts an image into lattices, which meet only themselves, and
// each lattice of each image is a strip. A tile is a box of pixels from a few strips. The data gradient at a stride has
// a phase of outputs for each step of it, and takes the phases as further channels.
//
// Groups are joined into bands, with zeros between their weights. A block makes one slice of a band's outputs, which is
// some runs of 8 channels, and takes the inputs a chunk at a time, which is some vectors of 16 bytes.
#pragma once

namespace cortado::cuda::narrow {

constexpr int kLinePixels = 16;  // of one product, from one row of a tile
constexpr int kRunChannels = 8;
constexpr int kFragmentBytes = 256;  // the weights of one product
constexpr int kPackThreads = 256, kMostMergeLanes = 16;

// One axis of a tensor, and of its box in shared memory. Pitches count pixels.
struct Side {
  int size, origin, extent, pitch;
};

struct Line {
  int lattices, stride, phases, taps, all_taps, tiles;
  Side input, output;
};

struct Channels {
  int all, group, band;
  int vectors, strip_pitch;  // of the box

  // Eight pixels lie in different banks if their vectors are shuffled in sets of this many.
  constexpr int swizzle() const { return (vectors | 8) & -(vectors | 8); }
};

struct Arguments {
  const void* input;
  void* output;   // the weight gradient reads it: it is dy
  void* weights;  // or their gradient
  const void* bias;
  void *fragments, *partials;  // in the scratch
  int images, tiles, parts;
};

}  // namespace cortado::cuda::narrow
