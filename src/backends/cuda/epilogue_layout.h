// NVRTC reads this too, so it includes nothing.
#pragma once

namespace cortado::cuda {

// How a convolution's blocks share out the channels of its epilogue.
struct EpilogueLayout {
  int channels, block_channels;
  int results_by_image;  // whether reductions keep the images apart
};

// An input of an epilogue that has a vector of channels for each pixel.
struct EpilogueStream {
  const char* address;
  long long section_bytes;
  int pixel_bytes, element_bytes;
};
constexpr int kMostPrefetches = 4;  // of such inputs

}  // namespace cortado::cuda
