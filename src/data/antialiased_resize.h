#pragma once

#include <cstdint>

#include "data/pixels.h"

namespace cortado {

enum class Interpolation : uint8_t {
  kOpenCv,  // bilinear between the two nearest pixels, however much the image shrinks, as in Caffe
  // These widen their filter as the image shrinks, and give the bytes of Pillow's resize.
  kBilinear,
  kBicubic,
};

// Writes one window of `from` as it is when resized to `whole`. `to` has the window's size. Not for kOpenCv.
void resize_antialiased(const Pixels<const uint8_t>& from, Extent whole, const Window& window,
                        Interpolation interpolation, const Pixels<uint8_t>& to);

// To the size of `to`, in any of the three ways.
void resize(const Pixels<const uint8_t>& from, Interpolation interpolation, const Pixels<uint8_t>& to);

}  // namespace cortado
