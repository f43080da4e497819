// What the host and convolution_epilogue.cuh agree on. NVRTC reads it too, after arguments.h and epilogue_layout.h.
#pragma once

#ifndef __CUDACC_RTC__
#include "backends/cuda/epilogue_layout.h"
#include "backends/cuda/hopper/arguments.h"
#endif

namespace cortado::cuda::hopper {

struct FusedConvolutionArguments {
  ConvolutionArguments convolution;
  EpilogueStream prefetches[kMostPrefetches];
  EpilogueLayout layout;
  int images;
};

}  // namespace cortado::cuda::hopper
