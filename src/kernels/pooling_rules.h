#pragma once

#include "cortado/ops.h"
#include "kernels/grid.h"

// What each kind of pooling does with the elements of a window, for V channels at once. kernels/pooling.h walks the
// windows.
namespace cortado::kernels {

// A window's corner in the image, and which of its own rows and columns lie inside.
struct WindowInImage {
  int top, left, first_row, end_row, first_column, end_column;
  CORTADO_HOST_DEVICE bool empty() const { return first_row >= end_row || first_column >= end_column; }
};

// Along one axis, the first window that ends after a place of the padded image.
CORTADO_HOST_DEVICE int first_window(int place, int kernel, int stride) {
  return place < kernel ? 0 : (place - kernel) / stride + 1;
}

// How many rows a cell takes where they share loads.
constexpr int kCellRows = 4;

struct PoolingOperands {
  Images image, pooled;  // or their gradients
  Images taps;           // its data may be null
  PoolingWindow window;
  const float* slopes = nullptr;  // one for each channel, as PoolOp has them

  bool has_long_taps() const { return taps.data != nullptr && tap_type(window) != DType::kU8; }

  CORTADO_HOST_DEVICE int windows_of_cell() const { return window.kernel_h > window.stride_h ? kCellRows : 1; }

  CORTADO_HOST_DEVICE WindowInImage window_at(int row, int column) const {
    const int top = row * window.stride_h - window.pad_h, left = column * window.stride_w - window.pad_w;
    return {top,
            left,
            greatest(-top, 0),
            least(window.kernel_h, image.height - top),
            greatest(-left, 0),
            least(window.kernel_w, image.width - left)};
  }

  // One over the window's area within the padded image.
  CORTADO_HOST_DEVICE float share(int row, int column) const {
    const int height = least(window.kernel_h, image.height + 2 * window.pad_h - row * window.stride_h);
    const int width = least(window.kernel_w, image.width + 2 * window.pad_w - column * window.stride_w);
    const auto area = static_cast<float>(greatest(height, 1) * greatest(width, 1));
#ifdef __CUDA_ARCH__
    return __fdividef(1.F, area);  // the exact quotient has a branch, which would keep loads apart
#else
    return 1.F / area;
#endif
  }
};

// Forward rules. A rule starts from one element, and merges what follows it `tap` places later in the window.

// Where a cell reads its elements and writes its results.
template <typename T, int V>
class PlainSource {
 public:
  CORTADO_HOST_DEVICE PlainSource(const PoolingOperands& p, int image, int top, int left, int group)
      : p_(p), x_(p.image, image, top, left, group), image_(image), group_(group) {}

  CORTADO_HOST_DEVICE Stored<T, V> load(int row, int column) const {
    return load_bits<Stored<T, V>>(x_.at(row, column));
  }
  CORTADO_HOST_DEVICE Stored<T, V> read(int row, int column, float padding) const {
    return x_.read(row, column, padding);
  }
  template <typename Rule>
  CORTADO_HOST_DEVICE void write(const Rule& result, int row, int column) const {
    result.write(p_, image_, row, column, group_);
  }

 protected:
  const PoolingOperands& p_;
  Patch<T, V> x_;
  int image_, group_;
};

// fn_maximum(), in one instruction where there is one.
CORTADO_HOST_DEVICE float larger(float a, float b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return fn_maximum(a, b);
#endif
}

// The first of equal values wins, and NaN passes.
template <typename T, int V, typename Tap, bool = kPaired<T, V>>
struct Winner {
  using Source = PlainSource<T, V>;
  static constexpr float kPadding = -INFINITY;
  Floats<V> best;
  Pack<int32_t, V> taps;

  CORTADO_HOST_DEVICE static Winner of(const Stored<T, V>& element) { return {unpack<T, V>(element), {}}; }
  CORTADO_HOST_DEVICE Stored<T, V> value() const { return pack<T, V>(best); }
  CORTADO_HOST_DEVICE void set_value(const Stored<T, V>& element) { best = unpack<T, V>(element); }
  CORTADO_HOST_DEVICE void merge(const Winner& later, int tap) {
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) {
      const int32_t held = taps[i], challenger = later.taps[i] + tap;
      taps[i] = later.best[i] > best[i] ? challenger : held;
      best[i] = larger(later.best[i], best[i]);
    }
  }
  CORTADO_HOST_DEVICE void write(const PoolingOperands& p, int image, int row, int column, int group) const {
    Patch<T, V>(p.pooled, image, row, column, group).write(0, 0, value());
    if (p.taps.data == nullptr) return;
    Pack<Tap, V> stored;
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) stored[i] = static_cast<Tap>(taps[i]);
    Patch<Tap, V>(p.taps, image, row, column, group).write(0, 0, stored);
  }
};

// Replaces each half of `best` by its maximum with that of `other`. Returns ones in the halves where other is greater.
template <typename T>
CORTADO_HOST_DEVICE uint32_t raise_pair(uint32_t& best, uint32_t other) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  using Pair = std::conditional_t<std::is_same_v<T, Bf16>, __nv_bfloat162, __half2>;
  const Pair a = reinterpret_cast<const Pair&>(other), b = reinterpret_cast<const Pair&>(best);
  best = bits_as<uint32_t>(__hmax2_nan(a, b));
  return __hgt2_mask(a, b);
#else
  const Floats<2> a = unpack<T, 2>({other}), b = unpack<T, 2>({best});
  best = narrow_pair<T>(fn_maximum(a[0], b[0]), fn_maximum(a[1], b[1]));
  return (a[0] > b[0] ? 0xffffU : 0U) | (a[1] > b[1] ? 0xffff0000U : 0U);
#endif
}

// The same on pairs, each with two 16-bit taps.
template <typename T, int V>
struct Winner<T, V, uint8_t, true> {
  using Source = PlainSource<T, V>;
  static constexpr float kPadding = -INFINITY;
  Pack<uint32_t, V / 2> best, taps;

  CORTADO_HOST_DEVICE static Winner of(const Stored<T, V>& element) { return {element, {}}; }
  CORTADO_HOST_DEVICE Stored<T, V> value() const { return best; }
  CORTADO_HOST_DEVICE void set_value(const Stored<T, V>& element) { best = element; }
  CORTADO_HOST_DEVICE void merge(const Winner& later, int tap) {
    CORTADO_UNROLL
    for (int i = 0; i < V / 2; ++i) {
      const uint32_t wins = raise_pair<T>(best[i], later.best[i]);
      taps[i] = (taps[i] & ~wins) | ((later.taps[i] + tap * 0x10001U) & wins);
    }
  }
  CORTADO_HOST_DEVICE void write(const PoolingOperands& p, int image, int row, int column, int group) const {
    Patch<T, V>(p.pooled, image, row, column, group).write(0, 0, best);
    if (p.taps.data == nullptr) return;
    Pack<uint8_t, V> stored;
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) stored[i] = static_cast<uint8_t>(taps[i / 2] >> (i % 2 * 16));
    Patch<uint8_t, V>(p.taps, image, row, column, group).write(0, 0, stored);
  }
};

template <typename T, int V>
struct Average {
  using Source = PlainSource<T, V>;
  static constexpr float kPadding = 0;
  Floats<V> sum;

  CORTADO_HOST_DEVICE static Average of(const Stored<T, V>& element) { return {unpack<T, V>(element)}; }
  CORTADO_HOST_DEVICE void merge(const Average& later, int /*tap*/) {
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) sum[i] += later.sum[i];
  }
  CORTADO_HOST_DEVICE void write(const PoolingOperands& p, int image, int row, int column, int group) const {
    const float share = p.share(row, column);
    Floats<V> mean;
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) mean[i] = sum[i] * share;
    Patch<T, V>(p.pooled, image, row, column, group).write(0, 0, pack<T, V>(mean));
  }
};

// Backward rules. A rule reads one window's gradient, which is 0 if there is no such window, and gives the element at
// `tap` its part. One that `kIsEven` gives all taps the same.

template <typename Tap, int V, typename = void>
struct Taps {
  Pack<Tap, V> lanes;

  // 0 in the lanes that hold `tap`.
  CORTADO_HOST_DEVICE Pack<int32_t, V> differences(int tap) const {
    Pack<int32_t, V> result;
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) result[i] = lanes[i] ^ tap;
    return result;
  }
};

#ifdef __CUDA_ARCH__
// (word ^ tap) & byte is one instruction, where taking the byte out and comparing it are three.
template <int V>
struct Taps<uint8_t, V, std::enable_if_t<V % 4 == 0>> {
  Pack<uint32_t, V / 4> words;

  CORTADO_HOST_DEVICE Pack<int32_t, V> differences(int tap) const {
    Pack<int32_t, V> result;
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) {
      asm("lop3.b32 %0, %1, %2, %3, 0x28;"
          : "=r"(result[i])
          : "r"(words[i / 4]), "r"(tap * 0x01010101U), "r"(0xffU << i % 4 * 8));
    }
    return result;
  }
};
#endif

template <typename T, int V, typename Tap, bool kReplace = false>
struct ToWinner {
  static constexpr bool kIsEven = false;
  Stored<T, V> gradient;
  Taps<Tap, V> taps;

  CORTADO_HOST_DEVICE static ToWinner read(const PoolingOperands& p, int image, int row, int column, int group) {
    const Patch<T, V> pooled(p.pooled, image, row, column, group);
    ToWinner window{pooled.read(0, 0), {}};
    if (pooled.has(0, 0)) window.taps = load_bits<Taps<Tap, V>>(static_cast<Tap*>(p.taps.data) + pooled.offset(0, 0));
    return window;
  }
  CORTADO_HOST_DEVICE void give(Floats<V>& element, int tap) const {
    const Floats<V> part = unpack<T, V>(gradient);
    const Pack<int32_t, V> misses = taps.differences(tap);
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) {
      const float held = element[i], given = kReplace ? part[i] : held + part[i];
      element[i] = misses[i] == 0 ? given : held;
    }
  }
};

template <typename T, int V>
struct ToAll {
  static constexpr bool kIsEven = true;
  Stored<T, V> gradient;
  float share;

  CORTADO_HOST_DEVICE static ToAll read(const PoolingOperands& p, int image, int row, int column, int group) {
    return {Patch<T, V>(p.pooled, image, row, column, group).read(0, 0), p.share(row, column)};
  }
  CORTADO_HOST_DEVICE void give(Floats<V>& element, int /*tap*/) const {
    const Floats<V> whole = unpack<T, V>(gradient);
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) element[i] += whole[i] * share;
  }
};

// What several even windows give together.
template <int V>
struct SumToAll {
  Floats<V> total;

  CORTADO_HOST_DEVICE void give(Floats<V>& element, int /*tap*/) const {
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) element[i] += total[i];
  }
};

}  // namespace cortado::kernels
