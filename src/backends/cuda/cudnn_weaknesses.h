#pragma once

#include <algorithm>

#include "kernels/plain_convolution.h"

// Where the engine that cuDNN 9.19 proposes first may take from two to thousands of times as long as Cortado's
// kernels, as measured on an H200. A choice by rule avoids cuDNN there.
namespace cortado::cuda {

inline bool has_many_taps(const kernels::ConvolutionOperands& c) { return c.taps > 32; }

inline bool is_large_strided_volume(const kernels::ConvolutionOperands& c) {
  return c.rank == 3 && has_many_taps(c) && c.kind != ConvolutionOp::Kind::kDataGradient &&
         c.y_places <= c.x_places / 4 && c.groups == 1 && c.y_channels >= 128;
}

// It has none of Hopper's engines for a wide dilation, and only slow ones for a dilated data gradient at a stride.
inline bool has_slow_dilation(const kernels::ConvolutionOperands& c) {
  const auto is_slow = [&](const kernels::ConvolutionOperands::Axis& axis) {
    const bool is_spread = c.kind == ConvolutionOp::Kind::kDataGradient && axis.stride > 1;
    return axis.kernel > 1 && axis.dilation > (is_spread ? 1 : 8);
  };
  const double flops = 2.0 * c.images * c.y_places * c.taps * c.x_channels * c.y_channels;
  return std::min(c.x_channels, c.y_channels) >= 64 && flops >= 4e9 && std::any_of(c.axes, c.axes + c.rank, is_slow);
}

// Here its other engines are no better.
inline bool has_unusual_groups(const kernels::ConvolutionOperands& c) {
  const int depth = c.x_channels / c.groups, filters = c.y_channels / c.groups;
  const bool is_usual = depth == filters && (depth == 1 || (c.rank == 2 && depth >= 4 && 32 % depth == 0));
  return c.groups > 1 && !is_usual && depth <= 64 && filters <= 64;
}

}  // namespace cortado::cuda
