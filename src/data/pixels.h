#pragma once

#include <cstddef>
#include <cstdint>

#include "formats/images/image.h"

namespace cortado {

// A view of one sample's values, wherever and however they lie.
template <typename T>
struct Pixels {
  T* origin = nullptr;
  int channels = 0, height = 0, width = 0;
  ptrdiff_t channel_step = 0, row_step = 0, column_step = 0;

  static Pixels planar(T* origin, int channels, Extent e) {
    return {origin, channels, e.height, e.width, ptrdiff_t{e.height} * e.width, e.width, 1};
  }
  static Pixels interleaved(T* origin, int channels, Extent e) {
    return {origin, channels, e.height, e.width, 1, ptrdiff_t{e.width} * channels, channels};
  }

  Extent extent() const { return {height, width}; }
  T& at(int channel, int y, int x) const { return origin[channel * channel_step + y * row_step + x * column_step]; }

  Pixels part(const Window& w) const {
    return {&at(0, w.top, w.left), channels, w.height, w.width, channel_step, row_step, column_step};
  }
  Pixels mirrored() const {
    return {&at(0, 0, width - 1), channels, height, width, channel_step, row_step, -column_step};
  }
  Pixels upside_down() const {
    return {&at(0, height - 1, 0), channels, height, width, channel_step, -row_step, column_step};
  }
  // RGB for BGR.
  Pixels with_channels_reversed() const {
    return {&at(channels - 1, 0, 0), channels, height, width, -channel_step, row_step, column_step};
  }
  Pixels<const T> read_only() const { return {origin, channels, height, width, channel_step, row_step, column_step}; }
};

inline Pixels<const uint8_t> pixels_of(const Image& image) {
  return Pixels<const uint8_t>::interleaved(image.pixels.data(), image.channels, image.extent());
}

// For bytes and floats. Both have the same sizes.
template <typename T>
void copy_pixels(const Pixels<const T>& from, const Pixels<T>& to);

// Both give exactly the bytes of OpenCV's resize, with INTER_LINEAR and INTER_NEAREST. The second takes floats too.
void resize_bilinear(const Pixels<const uint8_t>& from, const Pixels<uint8_t>& to);
template <typename T>
void resize_nearest(const Pixels<const T>& from, const Pixels<T>& to);

// Gives `image` these sizes, and returns all of it to be written.
inline Pixels<uint8_t> canvas(Image& image, int channels, Extent extent) {
  image.reshape(channels, extent);
  return Pixels<uint8_t>::interleaved(image.pixels.data(), channels, extent);
}

}  // namespace cortado
