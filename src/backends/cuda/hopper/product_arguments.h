// What the host and product.cuh agree on. NVRTC reads it too, after arguments.h and epilogue_layout.h.
#pragma once

#ifndef __CUDACC_RTC__
#include "backends/cuda/epilogue_layout.h"
#include "backends/cuda/hopper/arguments.h"
#endif

namespace cortado::cuda::hopper {

constexpr int kProductPixels = 128;  // of a tile, at most
constexpr int kProductSlotBytes = kProductPixels * kLineBytes;
constexpr int kMostProductSlots = 8, kMostResultSlots = 2;
constexpr int kProductThreads = 4 * kWarpgroupThreads;

// The sum of one or two products of pixels and weights. A chunk is kLineBytes of the terms.
struct ProductArguments {
  TensorMap pixels[2], weights[2];
  EpilogueStream prefetches[kMostPrefetches];
  EpilogueLayout layout;
  int first_chunks, chunks;
  int terms;  // of the first product
  int section_pixels;
  int tile_pixels, tiles;  // a tile ends where the epilogue's threads all have a whole set of rows
  int slots, weight_slot_bytes, result_slots, result_pitch;
  bool keeps_weights;  // all chunks have a slot of their own, and come only once
  bool goes_backwards, prefetching;
};

}  // namespace cortado::cuda::hopper
