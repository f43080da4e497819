// NVRTC reads this too, so it includes nothing.
#pragma once

namespace cortado::cuda {

// How a convolution's blocks share out the channels of its epilogue.
struct EpilogueLayout {
  int channels, block_channels;
  int results_by_image;  // whether reductions keep the images apart
};

}  // namespace cortado::cuda
