#pragma once

#include "ir/op.h"
#include "kernels/pooling_rules.h"

namespace cortado::kernels {

// How many rows a cell takes where windows of any size overlap, so that those share their loads.
constexpr int kCellRows = 4;
CORTADO_HOST_DEVICE int cell_rows(const PoolingWindow& w) { return w.kernel_h > w.stride_h ? kCellRows : 1; }

// Any window. One that misses the image gives 0.
template <typename T, int V, typename Rule>
struct PoolAnyWindow {
  PoolingOperands p;

  Grid grid() const {
    return {p.pooled.count, divide_up(p.pooled.height, cell_rows(p.window)), p.pooled.width, p.pooled.channels / V};
  }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const PoolingWindow& w = p.window;
    const int first = cell.row * cell_rows(w), count = least(cell_rows(w), w.out_h - first);
    const WindowInImage inside = p.window_at(first, cell.column);
    const Patch<T, V> x(p.image, cell.image, inside.top, inside.left, cell.group);
    const Rule nothing = Rule::of(splat_stored<T, V>(Rule::kPadding));
    Rule results[kCellRows];
    CORTADO_UNROLL
    for (Rule& result : results) result = nothing;
    const int end_row = least((count - 1) * w.stride_h + w.kernel_h, p.image.height - inside.top);
    for (int row = inside.first_row; row < end_row; ++row) {
      Rule line = nothing;
      for (int column = inside.first_column; column < inside.end_column; ++column) {
        line.merge(Rule::of(load_bits<Stored<T, V>>(x.at(row, column))), column);
      }
      CORTADO_UNROLL
      for (int i = 0; i < kCellRows; ++i) {
        const int own_row = row - i * w.stride_h;
        if (own_row >= 0 && own_row < w.kernel_h) results[i].merge(line, own_row * w.kernel_w);
      }
    }
    CORTADO_UNROLL
    for (int i = 0; i < kCellRows; ++i) {
      if (i >= count) break;
      if (p.window_at(first + i, cell.column).empty()) results[i] = Rule::of(splat_stored<T, V>(0));
      results[i].write(p, cell.image, first + i, cell.column, cell.group);
    }
  }
};

// A K x K window at stride S. A cell takes R windows of a column, which share the results of their common rows.
template <typename T, int V, typename Rule, int K, int S, int R>
struct PoolFixedWindow {
  PoolingOperands p;

  Grid grid() const { return {p.pooled.count, divide_up(p.pooled.height, R), p.pooled.width, p.pooled.channels / V}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    constexpr int kRows = (R - 1) * S + K;
    const Patch<T, V> x(p.image, cell.image, cell.row * R * S - p.window.pad_h, cell.column * S - p.window.pad_w,
                        cell.group);
    Rule rows[kRows];
    CORTADO_UNROLL
    for (int row = 0; row < kRows; ++row) {
      rows[row] = Rule::of(x.read(row, 0, Rule::kPadding));
      CORTADO_UNROLL
      for (int column = 1; column < K; ++column) rows[row].merge(Rule::of(x.read(row, column, Rule::kPadding)), column);
    }
    CORTADO_UNROLL
    for (int window = 0; window < R; ++window) {
      Rule result = rows[window * S];
      CORTADO_UNROLL
      for (int row = 1; row < K; ++row) result.merge(rows[window * S + row], row * K);
      result.write(p, cell.image, cell.row * R + window, cell.column, cell.group);
    }
  }
};

// Each element collects from the windows that cover it, in their order, so nothing is written twice.
template <typename T, int V, typename Rule>
struct SpreadAnyWindow {
  PoolingOperands p;

  Grid grid() const {
    return {p.image.count, divide_up(p.image.height, kCellRows), p.image.width, p.image.channels / V};
  }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const PoolingWindow& w = p.window;
    const int y = cell.row * kCellRows + w.pad_h, x = cell.column + w.pad_w;
    const int first_column = first_window(x, w.kernel_w, w.stride_w), end_column = least(w.out_w, x / w.stride_w + 1);
    Floats<V> elements[kCellRows] = {};
    for (int row = first_window(y, w.kernel_h, w.stride_h); row < w.out_h && row * w.stride_h < y + kCellRows; ++row) {
      const int top = y - row * w.stride_h;  // of the cell, in the window
      const auto read = [&](int column) { return Rule::read(p, cell.image, row, column, cell.group); };
      const auto give = [&](const auto& window, int column) {
        CORTADO_UNROLL
        for (int i = 0; i < kCellRows; ++i) {
          if (top + i >= 0 && top + i < w.kernel_h)
            window.give(elements[i], (top + i) * w.kernel_w + x - column * w.stride_w);
        }
      };
      if constexpr (Rule::kIsEven) {
        SumToAll<V> windows = {};
        for (int column = first_column; column < end_column; ++column) read(column).give(windows.total, 0);
        give(windows, 0);
      } else {
        for (int column = first_column; column < end_column; ++column) give(read(column), column);
      }
    }
    const Patch<T, V> dx(p.image, cell.image, cell.row * kCellRows, cell.column, cell.group);
    CORTADO_UNROLL
    for (int i = 0; i < kCellRows; ++i) dx.write(i, 0, pack<T, V>(elements[i]));
  }
};

// A cell takes the S x S blocks at the top left of R windows of a column. Which windows cover each of their elements,
// and with which tap, is then known when compiling.
template <typename T, int V, typename Rule, int K, int S, int R>
struct SpreadFixedWindow {
  PoolingOperands p;

  Grid grid() const {
    return {p.image.count, divide_up(p.image.height + p.window.pad_h % S, R * S),
            divide_up(p.image.width + p.window.pad_w % S, S), p.image.channels / V};
  }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    constexpr int kEarlier = (K - 1) / S;  // windows above or to the left that reach into a block
    const int first_row = cell.row * R + p.window.pad_h / S, own_column = cell.column + p.window.pad_w / S;
    Rule windows[R + kEarlier][1 + kEarlier];
    CORTADO_UNROLL
    for (int i = 0; i < R + kEarlier; ++i) {
      CORTADO_UNROLL
      for (int j = 0; j <= kEarlier; ++j) {
        windows[i][j] = Rule::read(p, cell.image, first_row + i - kEarlier, own_column + j - kEarlier, cell.group);
      }
    }
    const Patch<T, V> dx(p.image, cell.image, first_row * S - p.window.pad_h, own_column * S - p.window.pad_w,
                         cell.group);
    CORTADO_UNROLL
    for (int place = 0; place < R * S * S; ++place) {
      const int y = place / S, x = place % S;
      Floats<V> element = splat<V>(0);
      CORTADO_UNROLL
      for (int tap = K * K - 1; tap >= 0; --tap) {
        const int down = y + kEarlier * S - tap / K, right = x + kEarlier * S - tap % K;
        if (down >= 0 && right >= 0 && down % S == 0 && right % S == 0) windows[down / S][right / S].give(element, tap);
      }
      dx.write(y, x, pack<T, V>(element));
    }
  }
};

template <typename T, int V, typename Rule, template <typename, int, typename, int, int, int> class Fixed,
          template <typename, int, typename> class Any, typename Device>
auto launch_for_window(const PoolingOperands& p, const Device& device) {
  const PoolingWindow& w = p.window;
  const bool all_meet_image = greatest(w.pad_h, w.pad_w) < w.kernel_h &&
                              (w.out_h - 1) * w.stride_h < p.image.height + w.pad_h &&
                              (w.out_w - 1) * w.stride_w < p.image.width + w.pad_w;
  const auto is = [&](int kernel, int stride) {
    return all_meet_image && w.kernel_h == kernel && w.kernel_w == kernel && w.stride_h == stride &&
           w.stride_w == stride;
  };
  if (is(2, 2)) return device.launch("pooling 2x2/2", Fixed<T, V, Rule, 2, 2, 2>{p});
  if constexpr (V > 1 && V == Device::template kLanes<T>) {
    if (is(3, 2)) return device.launch("pooling 3x3/2", Fixed<T, V, Rule, 3, 2, 2>{p});
    if (is(3, 1)) return device.launch("pooling 3x3/1", Fixed<T, V, Rule, 3, 1, 4>{p});
  }
  return device.launch(V > 1 ? "pooling" : "pooling, scalar", Any<T, V, Rule>{p});
}

// With V channels to a cell, or with the most that the tensors allow.
template <typename T, int V, typename Device>
auto launch_pooling_with_lanes(PoolOp::Kind kind, const PoolingOperands& p, const Device& device) {
  if constexpr (V > 1) {
    if (!Device::can_use(V, p.image.channels, p.image.data, p.pooled.data, p.taps.data)) {
      return launch_pooling_with_lanes<T, V / 2>(kind, p, device);
    }
  }
  switch (kind) {
    case PoolOp::Kind::kMax:
      return launch_for_window<T, V, Winner<T, V, uint8_t>, PoolFixedWindow, PoolAnyWindow>(p, device);
    case PoolOp::Kind::kAverage:
      return launch_for_window<T, V, Average<T, V>, PoolFixedWindow, PoolAnyWindow>(p, device);
    case PoolOp::Kind::kAverageGradient:
      return launch_for_window<T, V, ToAll<T, V>, SpreadFixedWindow, SpreadAnyWindow>(p, device);
    default:
      return launch_for_window<T, V, ToWinner<T, V, uint8_t>, SpreadFixedWindow, SpreadAnyWindow>(p, device);
  }
}

template <typename T, typename Device>
auto launch_pooling(PoolOp::Kind kind, const PoolingOperands& p, const Device& device) {
  const PoolingWindow& w = p.window;
  const char* const scalar = "pooling, scalar";
  const bool long_taps = p.has_long_taps();
  // Where windows do not overlap, replacing and adding are the same.
  if (kind == PoolOp::Kind::kUnpool && (w.kernel_h > w.stride_h || w.kernel_w > w.stride_w)) {
    return long_taps ? device.launch(scalar, SpreadAnyWindow<T, 1, ToWinner<T, 1, int32_t, true>>{p})
                     : device.launch(scalar, SpreadAnyWindow<T, 1, ToWinner<T, 1, uint8_t, true>>{p});
  }
  if (long_taps) {
    return kind == PoolOp::Kind::kMax ? device.launch(scalar, PoolAnyWindow<T, 1, Winner<T, 1, int32_t>>{p})
                                      : device.launch(scalar, SpreadAnyWindow<T, 1, ToWinner<T, 1, int32_t>>{p});
  }
  return launch_pooling_with_lanes<T, Device::template kLanes<T>>(kind, p, device);
}

}  // namespace cortado::kernels
