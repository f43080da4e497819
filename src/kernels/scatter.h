#pragma once

#include "kernels/grid.h"

// A cell owns a part of the result, which must start as zeros, and reads the indices in their order. So sums and
// overwrites repeat, without atomics.
namespace cortado::kernels {

// Calls visit(i, place) for each i below `count` whose index, cut to an integer, is a place in [begin, end).
template <typename Visit>
CORTADO_HOST_DEVICE void for_each_index_within(const float* index, int count, int stride, int begin, int end,
                                               Visit visit) {
  constexpr int kAhead = 8;  // loads in flight
  for (int batch = 0; batch < divide_up(count, kAhead); ++batch) {
    const int first = batch * kAhead;
    float places[kAhead];
    CORTADO_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      const int offset = least(first + i, count - 1) * stride;
      places[i] = load_bits<float>(index + offset);
    }
    CORTADO_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      const int place = narrow<int32_t>(places[i]);  // negative for NaN
      if (place >= begin && place < end && first + i < count) visit(first + i, place);
    }
  }
}

struct ScatterRowsOperands {
  const float *updates = nullptr, *index = nullptr;
  float* result = nullptr;
  int count = 0, rows = 0, width = 0;
};

// A cell takes V columns of a band of rows. V divides the width.
template <int V>
struct ScatterAddRows {
  ScatterRowsOperands p;
  int band;

  Grid grid() const { return {1, 1, divide_up(p.rows, band), p.width / V}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const int begin = cell.column * band, column = cell.group * V;
    // The sum for the latest row stays in registers, since one index, such as that of padding, often prevails.
    int held = begin;
    Floats<V> sum = splat<V>(0);
    const auto add = [&](int source, int row) {
      if (row != held) {
        store_bits(p.result + (held * p.width + column), sum);
        held = row;
        CORTADO_UNROLL
        for (int i = 0; i < V; ++i) sum[i] = p.result[held * p.width + column + i];
      }
      const auto update = load_bits<Floats<V>>(p.updates + (source * p.width + column));
      CORTADO_UNROLL
      for (int i = 0; i < V; ++i) sum[i] += update[i];
    };
    for_each_index_within(p.index, p.count, 1, begin, begin + least(band, p.rows - begin), add);
    store_bits(p.result + (held * p.width + column), sum);
  }
};

// `cells` is how many would keep the device busy. Each reads all the indices.
template <typename Device>
auto launch_scatter_add_rows(const ScatterRowsOperands& p, int cells, const Device& device) {
  constexpr int kLanes = Device::template kLanes<float>;
  const bool wide = Device::can_use(kLanes, p.width, p.updates, p.result);
  const int groups = greatest(wide ? p.width / kLanes : p.width, 1);
  const int band = greatest(divide_up(p.rows, divide_up(cells, groups)), 1);
  return wide ? device.launch("scatter rows", ScatterAddRows<kLanes>{p, band})
              : device.launch("scatter rows, scalar", ScatterAddRows<1>{p, band});
}

// A cell takes one plane.
struct ScatterPlanes {
  const void* values = nullptr;
  const float* index = nullptr;
  void* result = nullptr;
  DType values_type = DType::kF32, result_type = DType::kF32;
  int images = 0, channels = 0, count = 0, places = 0;  // the last two are per plane

  Grid grid() const { return {1, 1, images, channels}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const int from = cell.column * count * channels + cell.group, to = cell.column * places * channels + cell.group;
    for_each_index_within(index + from, count, channels, 0, places, [&](int source, int place) {
      store_any(result, result_type, to + place * channels, load_any(values, values_type, from + source * channels));
    });
  }
};

}  // namespace cortado::kernels
