#pragma once

#include "kernels/pooling_rules.h"

// The ways to walk the windows of a pooling. kernels/pooling_launch.h chooses among them.
namespace cortado::kernels {

// Loads that are issued together, which hides their latency.
constexpr int kRowsAtOnce = 4;

// Any window. One that misses the image gives 0.
template <typename T, int V, typename Rule>
struct PoolAnyWindow {
  PoolingOperands p;

  Grid grid() const {
    return {p.pooled.count, divide_up(p.pooled.height, p.windows_of_cell()), p.pooled.width, p.pooled.channels / V};
  }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const PoolingWindow& w = p.window;
    const int first = cell.row * p.windows_of_cell(), count = least(p.windows_of_cell(), w.out_h - first);
    const WindowInImage inside = p.window_at(first, cell.column);
    const typename Rule::Source x(p, cell.image, inside.top, inside.left, cell.group);
    const Rule nothing = Rule::of(splat_stored<T, V>(Rule::kPadding));
    Rule results[kCellRows];
    CORTADO_UNROLL
    for (Rule& result : results) result = nothing;
    const int end_row = least((count - 1) * w.stride_h + w.kernel_h, p.image.height - inside.top);
    for (int row = inside.first_row; row < end_row; ++row) {
      Rule line = nothing;
      for (int column = inside.first_column; column < inside.end_column; ++column) {
        line.merge(Rule::of(x.load(row, column)), column);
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
      x.write(results[i], first + i, cell.column);
    }
  }
};

// A window that is one column of the image.
template <typename T, int V, typename Rule>
struct PoolColumn : PoolAnyWindow<T, V, Rule> {
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const PoolingOperands& p = this->p;
    const PoolingWindow& w = p.window;
    const int first = cell.row * p.windows_of_cell(), count = least(p.windows_of_cell(), w.out_h - first);
    const int top = first * w.stride_h - w.pad_h;
    const typename Rule::Source x(p, cell.image, top, cell.column, cell.group);
    Rule results[kCellRows];
    CORTADO_UNROLL
    for (Rule& result : results) result = Rule::of(splat_stored<T, V>(Rule::kPadding));
    for (int row = 0; row < (count - 1) * w.stride_h + w.kernel_h; row += kRowsAtOnce) {
      Stored<T, V> elements[kRowsAtOnce];
      CORTADO_UNROLL
      for (int j = 0; j < kRowsAtOnce; ++j) elements[j] = x.read(row + j, 0, Rule::kPadding);
      CORTADO_UNROLL
      for (int j = 0; j < kRowsAtOnce * kCellRows; ++j) {
        const int i = j % kCellRows, tap = row + j / kCellRows - i * w.stride_h;
        if (i < count && tap >= 0 && tap < w.kernel_h) results[i].merge(Rule::of(elements[j / kCellRows]), tap);
      }
    }
    CORTADO_UNROLL
    for (int i = 0; i < kCellRows; ++i) {
      if (i < count) x.write(results[i], first + i, cell.column);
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
    const typename Rule::Source x(p, cell.image, cell.row * R * S - p.window.pad_h, cell.column * S - p.window.pad_w,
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
      x.write(result, cell.row * R + window, cell.column);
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

template <typename T, int V, typename Rule>
struct SpreadColumn : SpreadAnyWindow<T, V, Rule> {
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const PoolingOperands& p = this->p;
    const PoolingWindow& w = p.window;
    const int y = cell.row * kCellRows + w.pad_h, end = least(w.out_h, (y + kCellRows - 1) / w.stride_h + 1);
    Floats<V> elements[kCellRows] = {};
    for (int row = first_window(y, w.kernel_h, w.stride_h); row < end; row += kRowsAtOnce) {
      Rule windows[kRowsAtOnce];
      CORTADO_UNROLL
      for (int j = 0; j < kRowsAtOnce; ++j)
        windows[j] = Rule::read(p, cell.image, least(row + j, end - 1), cell.column, cell.group);
      CORTADO_UNROLL
      for (int j = 0; j < kRowsAtOnce; ++j) {
        if (row + j >= end) break;
        CORTADO_UNROLL
        for (int i = 0; i < kCellRows; ++i) {
          const int tap = y + i - (row + j) * w.stride_h;
          if (tap >= 0 && tap < w.kernel_h) windows[j].give(elements[i], tap);
        }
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

}  // namespace cortado::kernels
