#pragma once

#include "cortado/ops.h"
#include "kernels/grid.h"
#include "kernels/host_math.h"

// With a = alpha / size and s = k + a * (sum of x^2 over the window):
//   y = x s^-beta,   dx = dy s^-beta - 2 a beta x * (sum of dy x s^(-beta - 1) over the window)
namespace cortado::kernels {

struct LrnOperands {
  const void *x = nullptr, *dy = nullptr;
  void* result = nullptr;
  DType dtype = DType::kF32;
  int pixels = 0, channels = 0;
  LrnWindow window;
  float a = 0;
};

CORTADO_HOST_DEVICE float quick_power(float base, float exponent) {
#ifdef __CUDA_ARCH__
  float power;  // the forms that flush subnormals are one instruction each
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(base));
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(power * exponent));
  return power;
#else
  return host_math::exp(exponent * host_math::log(base));
#endif
}

struct LrnAnyWindow {
  LrnOperands p;

  Grid grid() const { return {1, 1, p.pixels, p.channels}; }
  CORTADO_HOST_DEVICE int first(int channel) const { return greatest(channel - (p.window.size - 1) / 2, 0); }
  CORTADO_HOST_DEVICE int last(int channel) const { return least(channel + p.window.size / 2, p.channels - 1); }
  CORTADO_HOST_DEVICE float scale(int pixel, int channel) const {
    float squares = 0;
    for (int i = first(channel); i <= last(channel); ++i) {
      const float x = load_any(p.x, p.dtype, pixel + i);
      squares += x * x;
    }
    return p.window.k + p.a * squares;
  }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const int pixel = cell.column * p.channels, own = pixel + cell.group;
    const float x = load_any(p.x, p.dtype, own), factor = powf(scale(pixel, cell.group), -p.window.beta);
    if (p.dy == nullptr) return store_any(p.result, p.dtype, own, x * factor);
    float sum = 0;
    for (int i = first(cell.group); i <= last(cell.group); ++i) {
      sum += load_any(p.dy, p.dtype, pixel + i) * load_any(p.x, p.dtype, pixel + i) *
             powf(scale(pixel, i), -p.window.beta - 1);
    }
    store_any(p.result, p.dtype, own, load_any(p.dy, p.dtype, own) * factor - 2 * p.a * p.window.beta * x * sum);
  }
};

// V channels of a pixel and H on either side, which are 0 beyond its ends. H divides V, and V the channels.
template <typename T, int V, int H>
struct ChannelsWithHalo {
  Stored<T, H> before, after;
  Stored<T, V> own;

  CORTADO_HOST_DEVICE static ChannelsWithHalo read(const void* data, int pixel, int channel, int channels) {
    const T* from = static_cast<const T*>(data) + (pixel * channels + channel);
    ChannelsWithHalo result{{}, {}, load_bits<Stored<T, V>>(from)};
    if (channel > 0) result.before = load_bits<Stored<T, H>>(from - H);
    if (channel + V < channels) result.after = load_bits<Stored<T, H>>(from + V);
    return result;
  }
  CORTADO_HOST_DEVICE Floats<V + 2 * H> floats() const {
    const Floats<H> low = unpack<T, H>(before), high = unpack<T, H>(after);
    const Floats<V> middle = unpack<T, V>(own);
    Floats<V + 2 * H> all;
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) all[H + i] = middle[i];
    CORTADO_UNROLL
    for (int i = 0; i < H; ++i) {
      all[i] = low[i];
      all[H + V + i] = high[i];
    }
    return all;
  }
};

// A window of five, in registers. A cell takes two pixels, so that more loads are in flight.
template <typename T, int V, bool kGradient>
struct LrnOfFive {
  static constexpr int kPixels = 2;
  using X = ChannelsWithHalo<T, V, kGradient ? 4 : 2>;
  using Dy = ChannelsWithHalo<T, V, 2>;
  LrnOperands p;

  Grid grid() const { return {1, 1, divide_up(p.pixels, kPixels), p.channels / V}; }
  CORTADO_HOST_DEVICE float scale(const float* x) const {
    return p.window.k + p.a * (x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3] + x[4] * x[4]);
  }
  CORTADO_HOST_DEVICE Floats<V> forward(const Floats<V + 4>& x) const {
    Floats<V> y;
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) y[i] = x[i + 2] * quick_power(scale(&x[i]), -p.window.beta);
    return y;
  }
  CORTADO_HOST_DEVICE Floats<V> backward(const Floats<V + 8>& x, const Floats<V + 4>& dy) const {
    Floats<V + 4> direct, spread;
    CORTADO_UNROLL
    for (int i = 0; i < V + 4; ++i) {
      const float s = scale(&x[i]), part = dy[i] * quick_power(s, -p.window.beta - 1);
      direct[i] = part * s;
      spread[i] = part * x[i + 2];
    }
    const float weight = 2 * p.a * p.window.beta;
    Floats<V> dx;
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) {
      const float sum = spread[i] + spread[i + 1] + spread[i + 2] + spread[i + 3] + spread[i + 4];
      dx[i] = direct[i + 2] - weight * x[i + 4] * sum;
    }
    return dx;
  }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const int channel = cell.group * V;
    int pixels[kPixels];
    X x[kPixels];
    [[maybe_unused]] Dy dy[kPixels];
    CORTADO_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      pixels[i] = least(cell.column * kPixels + i, p.pixels - 1);  // an odd last pixel is done twice
      x[i] = X::read(p.x, pixels[i], channel, p.channels);
      if constexpr (kGradient) dy[i] = Dy::read(p.dy, pixels[i], channel, p.channels);
    }
    CORTADO_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      T* to = static_cast<T*>(p.result) + (pixels[i] * p.channels + channel);
      if constexpr (kGradient) {
        store_bits(to, pack<T, V>(backward(x[i].floats(), dy[i].floats())));
      } else {
        store_bits(to, pack<T, V>(forward(x[i].floats())));
      }
    }
  }
};

// Tries V lanes, then ever fewer.
template <typename T, typename Device, int V>
auto launch_lrn_with_lanes(const LrnOperands& p, const Device& device) {
  if constexpr (V < 4) {
    return device.launch("lrn, scalar", LrnAnyWindow{p});
  } else {
    const bool positive = p.window.k > 0 && p.a >= 0;
    if (p.window.size != 5 || !positive || !Device::can_use(V, p.channels, p.x, p.dy, p.result)) {
      return launch_lrn_with_lanes<T, Device, (V > 4 ? 4 : 1)>(p, device);
    }
    return p.dy == nullptr ? device.launch("lrn of 5", LrnOfFive<T, V, false>{p})
                           : device.launch("lrn of 5", LrnOfFive<T, V, true>{p});
  }
}

template <typename T, typename Device>
auto launch_lrn(const LrnOperands& p, const Device& device) {
  // nvcc 12.0 cannot take this as a default argument.
  constexpr int kMostLanes = Device::template kLanes<T>;
  return launch_lrn_with_lanes<T, Device, kMostLanes>(p, device);
}

}  // namespace cortado::kernels
