#pragma once

#include <fmt/core.h>

#include <array>
#include <string>

#include "backends/cuda/warp_products.h"
#include "kernels/plain_convolution.h"

namespace cortado::cuda::depthwise {

// Whether the op is a depthwise one that band_products.cuh has the types for, with channels that fill vectors.
inline bool suits_band_products(const kernels::ConvolutionOperands& c) {
  return c.rank <= 3 && c.groups == c.x_channels && c.groups == c.y_channels && c.images > 0 && size_of(c.dtype) == 2 &&
         kernels::GpuLanes::can_use(8, c.groups, c.x, c.y) && c.bias == nullptr && !c.relu &&
         (c.result_type == c.dtype || c.kind == ConvolutionOp::Kind::kWeightGradient);
}

using RunShape = std::array<int, 3>;  // planes, rows, columns

// The sizes that band_products.cuh asks of the host.
struct BandSizes {
  int row_taps, column_taps, strip_rows, runs, band_rows;
  RunShape run = {1, 1, 8};

  // With the types, and the tensor's channels and images.
  std::string text(const kernels::ConvolutionOperands& c) const {
    return fmt::format(
               "typedef {0} Element;\ntypedef {1} Result;\n"
               "#define IS_WEIGHT_GRADIENT {2:d}\nconstexpr int kChannels = {3}, kImages = {4}, kRowTaps = {5}, "
               "kColumnTaps = {6}, kStripRows = {7}, kTileRuns = {8}, kBandRows = {9}, kRunPlanes = {10}, kRunRows = "
               "{11}, "
               "kRunColumns = {12};\n",
               name_of(c.dtype), name_of(c.result_type), c.kind == ConvolutionOp::Kind::kWeightGradient, c.groups,
               c.images, row_taps, column_taps, strip_rows, runs, band_rows, run[0], run[1], run[2]) +
           warp_products_text(c.dtype);
  }
};

}  // namespace cortado::cuda::depthwise
