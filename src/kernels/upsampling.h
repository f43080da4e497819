#pragma once

#include "kernels/plain_convolution.h"

namespace cortado::kernels {

// The data gradient of a convolution with one filter for each channel, at a wide stride: the Deconvolution with which
// segmentation nets enlarge their scores. Of the filter's many taps, a pixel meets only a few.
struct Upsampling {
  // The windows along one axis that hold a pixel.
  struct Windows {
    int first, last, last_tap;
  };
  struct Axis {
    int x, y, kernel, stride, pad;
    Divider by_stride;

    explicit Axis(const ConvolutionOperands::Axis& axis)
        : x(axis.x), y(axis.y), kernel(axis.kernel), stride(axis.stride), pad(axis.pad), by_stride(axis.stride) {}

    CORTADO_HOST_DEVICE Windows windows_over(int pixel) const {
      auto latest = static_cast<uint32_t>(pixel + pad);
      auto earliest = static_cast<uint32_t>(greatest(pixel + pad - kernel + stride, 0));
      by_stride.take_remainder(latest);
      by_stride.take_remainder(earliest);
      const int last = least(static_cast<int>(latest), y - 1);
      return {static_cast<int>(earliest), last, pixel + pad - last * stride};
    }
  };

  Axis rows, columns;
  void* x;
  const void *w, *y;
  DType dtype;
  int images, channels;

  explicit Upsampling(const ConvolutionOperands& c)
      : rows(c.axes[0]),
        columns(c.axes[1]),
        x(c.x),
        w(c.w),
        y(c.y),
        dtype(c.dtype),
        images(c.images),
        channels(c.x_channels) {}

  Grid grid() const { return {images, rows.x, columns.x, channels}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const Windows down = rows.windows_over(cell.row), across = columns.windows_over(cell.column);
    float sum = 0;
    for (int row = down.last, tap_row = down.last_tap; row >= down.first; --row, tap_row += rows.stride) {
      int tap = (cell.group * rows.kernel + tap_row) * columns.kernel + across.last_tap;
      for (int column = across.last; column >= across.first; --column, tap += columns.stride) {
        const int pixel = (cell.image * rows.y + row) * columns.y + column;
        sum += load_any(y, dtype, pixel * channels + cell.group) * load_any(w, dtype, tap);
      }
    }
    store_any(x, dtype, ((cell.image * rows.x + cell.row) * columns.x + cell.column) * channels + cell.group, sum);
  }
};

}  // namespace cortado::kernels
