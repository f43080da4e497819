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
  Vector* x;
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

// The reverse, for a data gradient: sums for each pixel of some images what the columns hold of it (col2im). It
// takes no dilation.
template <typename T>
struct SumColumns {
  static constexpr int kAxes = WriteColumns::kAxes, V = GpuLanes::kLanes<T>;

  WriteColumns layout;  // whose x is written, and whose pixels are whole images
  Divider x_sizes[kAxes];
  int first_image, images, x_places;

  Grid grid() const { return {images, 1, x_places, layout.vectors}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const ConvolutionOperands::Axis* axes = layout.axes;
    // Along each axis: the place in the padded image, and the pixels of y whose filters span it.
    int place[kAxes], first[kAxes], last[kAxes];
    auto rest = static_cast<uint32_t>(cell.column);
    CORTADO_UNROLL
    for (int i = kAxes - 1; i >= 0; --i) {
      place[i] = x_sizes[i].take_remainder(rest) + axes[i].pad;
      first[i] = divide_up(greatest(place[i] - axes[i].kernel + 1, 0), axes[i].stride);
      last[i] = least(place[i] / axes[i].stride, axes[i].y - 1);
    }
    const auto tap = [&](int i, int at) { return place[i] - at * axes[i].stride; };
    Floats<V> sum = splat<V>(0);
    for (int plane = first[0]; plane <= last[0]; ++plane) {
      for (int row = first[1]; row <= last[1]; ++row) {
        const int pixels = ((cell.image * axes[0].y + plane) * axes[1].y + row) * axes[2].y;
        const int taps = (tap(0, plane) * axes[1].kernel + tap(1, row)) * axes[2].kernel;
        for (int column = first[2]; column <= last[2]; ++column) {
          const int at = ((pixels + column) * layout.taps + taps + tap(2, column)) * layout.vectors + cell.group;
          const Floats<V> term = unpack<T, V>(load_bits<Stored<T, V>>(layout.columns + at));
          CORTADO_UNROLL
          for (int v = 0; v < V; ++v) sum[v] += term[v];
        }
      }
    }
    store_bits(layout.x + ((first_image + cell.image) * x_places + cell.column) * layout.vectors + cell.group,
               pack<T, V>(sum));
  }
};

}  // namespace cortado::kernels
