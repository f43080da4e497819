#pragma once

#include <string>

#include "ir/op.h"
#include "kernels/pooling.h"
#include "kernels/sloped_pooling.h"

// Chooses among the kernels of kernels/pooling.h.
namespace cortado::kernels {

template <typename T, int V, typename Rule>
struct Pool {
  using Any = PoolAnyWindow<T, V, Rule>;
  using Column = PoolColumn<T, V, Rule>;
  template <int K, int S, int R>
  using Fixed = PoolFixedWindow<T, V, Rule, K, S, R>;
};

template <typename T, int V, typename Rule>
struct Spread {
  using Any = SpreadAnyWindow<T, V, Rule>;
  using Column = SpreadColumn<T, V, Rule>;
  template <int K, int S, int R>
  using Fixed = SpreadFixedWindow<T, V, Rule, K, S, R>;
};

// Each row of the images as an image of one column.
inline PoolingOperands rows_as_columns(PoolingOperands p) {
  for (Images* images : {&p.image, &p.pooled, &p.taps}) {
    *images = {images->data, images->count * images->height, images->width, 1, images->channels};
  }
  p.window = {p.window.kernel_w, 1, p.window.stride_w, 1, p.window.pad_w, 0, p.window.out_w, 1};
  return p;
}

template <typename T, int V, typename Rule, template <typename, int, typename> class Walks, typename Device>
auto launch_for_window(const PoolingOperands& p, const Device& device) {
  using Walk = Walks<T, V, Rule>;
  const PoolingWindow& w = p.window;
  const bool all_meet_image =
      w.pad_h < w.kernel_h && w.pad_w < w.kernel_w && !has_empty_window(w, {1, 1, p.image.height, p.image.width});
  const auto is = [&](int kernel, int stride) {
    return all_meet_image && w.kernel_h == kernel && w.kernel_w == kernel && w.stride_h == stride &&
           w.stride_w == stride;
  };
  const auto launch = [&](const char* window, const auto& kernel) {
    return device.launch((std::string(p.slopes != nullptr ? "sloped pooling" : "pooling") + window).c_str(), kernel);
  };
  if (is(2, 2)) return launch(" 2x2/2", typename Walk::template Fixed<2, 2, 2>{p});
  if constexpr (V > 1 && V == Device::template kLanes<T>) {
    if (is(3, 2)) return launch(" 3x3/2", typename Walk::template Fixed<3, 2, 2>{p});
    if (is(3, 1)) return launch(" 3x3/1", typename Walk::template Fixed<3, 1, 4>{p});
    if (is(1, 2)) return launch(" 1x1/2", typename Walk::template Fixed<1, 2, 4>{p});
  }
  if constexpr (V > 1) {
    if (all_meet_image && w.kernel_w == 1 && w.stride_w == 1 && w.out_w == p.image.width)
      return launch(" of columns", typename Walk::Column{{p}});
    if (all_meet_image && w.kernel_h == 1 && w.stride_h == 1 && w.out_h == p.image.height) {
      return launch(" of rows", typename Walk::Column{{rows_as_columns(p)}});
    }
  }
  return launch(V > 1 ? "" : ", scalar", typename Walk::Any{p});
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
      return launch_for_window<T, V, Winner<T, V, uint8_t>, Pool>(p, device);
    case PoolOp::Kind::kAverage:
      return launch_for_window<T, V, Average<T, V>, Pool>(p, device);
    case PoolOp::Kind::kAverageGradient:
      return launch_for_window<T, V, ToAll<T, V>, Spread>(p, device);
    default:
      return launch_for_window<T, V, ToWinner<T, V, uint8_t>, Spread>(p, device);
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
  constexpr int kLanes = Device::template kLanes<T>;
  if (p.slopes != nullptr) return launch_for_window<T, kLanes, SlopedWinner<T, kLanes>, Pool>(p, device);
  return launch_pooling_with_lanes<T, kLanes>(kind, p, device);
}

}  // namespace cortado::kernels
