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

// The same where a pixel lies in at most two windows along each axis, as in bilinear filters. A cell takes V channels
// of some pixels of a column that lie a stride apart, and so meet the same four taps.
template <typename T, int V>
struct BilinearUpsampling {
  static constexpr int kRows = 8;
  Upsampling p;

  int row_sets() const { return divide_up((p.rows.x - 1 + p.rows.pad) / p.rows.stride + 1, kRows); }
  Grid grid() const { return {p.images, row_sets() * p.rows.stride, p.columns.x, p.channels / V}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    auto set = static_cast<uint32_t>(cell.row), column = static_cast<uint32_t>(cell.column + p.columns.pad);
    const int row_tap = p.rows.by_stride.take_remainder(set), column_tap = p.columns.by_stride.take_remainder(column);
    const int first = static_cast<int>(set) * kRows;
    // The windows that start in a pixel's own block are at (1, 1).
    const Patch<T, V> y({const_cast<void*>(p.y), p.images, p.rows.y, p.columns.y, p.channels}, cell.image, first - 1,
                        static_cast<int>(column) - 1, cell.group);
    const Patch<T, V> x({p.x, p.images, p.rows.x, p.columns.x, p.channels}, cell.image,
                        first * p.rows.stride + row_tap - p.rows.pad, cell.column, cell.group);
    Floats<V> weights[4];
    bool reaches[4];
    CORTADO_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int down = row_tap + (1 - i / 2) * p.rows.stride, across = column_tap + (1 - i % 2) * p.columns.stride;
      reaches[i] = down < p.rows.kernel && across < p.columns.kernel;
      CORTADO_UNROLL
      for (int v = 0; v < V; ++v) {
        const int tap = ((cell.group * V + v) * p.rows.kernel + down) * p.columns.kernel + across;
        weights[i][v] = reaches[i] ? widen(load_bits<T>(static_cast<const T*>(p.w) + tap)) : 0;
      }
    }
    Stored<T, V> windows[kRows + 1][2];
    CORTADO_UNROLL
    for (int i = 0; i < 2 * (kRows + 1); ++i) windows[i / 2][i % 2] = y.read(i / 2, i % 2);
    CORTADO_UNROLL
    for (int row = 0; row < kRows; ++row) {
      Floats<V> sum = splat<V>(0);
      CORTADO_UNROLL
      for (int i = 0; i < 4; ++i) {
        if (!reaches[i]) continue;
        const Floats<V> window = unpack<T, V>(windows[row + i / 2][i % 2]);
        CORTADO_UNROLL
        for (int v = 0; v < V; ++v) sum[v] += window[v] * weights[i][v];
      }
      x.write(row * p.rows.stride, 0, pack<T, V>(sum));
    }
  }
};

template <typename Device>
auto launch_upsampling(const ConvolutionOperands& c, const Device& device) {
  const Upsampling any(c);
  if (any.rows.kernel > 2 * any.rows.stride || any.columns.kernel > 2 * any.columns.stride)
    return device.launch("upsampling", any);
  return with_float_type(c.dtype, [&](auto element) {
    using T = decltype(element);
    constexpr int kLanes = Device::template kLanes<T>;
    return Device::can_use(kLanes, c.x_channels, c.x, c.y)
               ? device.launch("bilinear upsampling", BilinearUpsampling<T, kLanes>{any})
               : device.launch("bilinear upsampling, scalar", BilinearUpsampling<T, 1>{any});
  });
}

}  // namespace cortado::kernels
