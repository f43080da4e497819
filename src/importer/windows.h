#pragma once

#include <vector>

#include "importer/call.h"

namespace cortado::importer {

// How the windows of a convolution or a pooling lie along one axis.
struct WindowAxis {
  int64_t size = 1;  // of the input
  int64_t kernel = 1, stride = 1, dilation = 1, before = 0, after = 0;

  int64_t extent() const { return dilation * (kernel - 1) + 1; }
};

// A list with an entry for each of `count` axes, each from `least` up to a sensible limit.
Integers window_list(Call& call, const char* name, size_t count, int64_t least);

// Reads strides, dilations and pads for the spatial axes of input 0, and refuses a kernel that does not fit them.
std::vector<WindowAxis> read_windows(Call& call, const Integers& kernel);
// For a SAME padding that would have to be negative.
[[noreturn]] void refuse_sparse_windows();
// Acts on auto_pad, for an operator that is not transposed.
void settle_padding(Call& call, std::vector<WindowAxis>& windows);

}  // namespace cortado::importer
