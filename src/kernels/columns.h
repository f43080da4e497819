#pragma once

#include "kernels/plain_convolution.h"

namespace cortado::kernels {

// Writes a part of the matrix that has a row for each pixel of y, and in it the channels of x that each tap meets
// (im2col). A cell moves 16 bytes, which the channels must fill.
struct WriteColumns {
  struct alignas(16) Vector {
    uint32_t words[4];
  };
  static constexpr int kAxes = 3;

  ConvolutionOperands::Axis axes[kAxes];
  Divider y_sizes[kAxes], kernel_sizes[kAxes];
  const Vector* x;
  Vector* columns;
  int vectors;  // of a pixel
  int first_pixel, pixels, first_tap, taps;

  Grid grid() const { return {1, pixels, taps, vectors}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    uint32_t pixel = first_pixel + cell.row, tap = first_tap + cell.column;
    int source = 0, pitch = 1;
    bool is_inside = true;
    CORTADO_UNROLL
    for (int i = kAxes - 1; i >= 0; --i) {
      const ConvolutionOperands::Axis& axis = axes[i];
      const int at = y_sizes[i].take_remainder(pixel) * axis.stride +
                     kernel_sizes[i].take_remainder(tap) * axis.dilation - axis.pad;
      is_inside = is_inside && at >= 0 && at < axis.x;
      source += is_inside ? at * pitch : 0;
      pitch *= axis.x;
    }
    const int image = static_cast<int>(pixel);
    columns[(cell.row * taps + cell.column) * vectors + cell.group] =
        is_inside ? x[(image * pitch + source) * vectors + cell.group] : Vector{};
  }
};

}  // namespace cortado::kernels
