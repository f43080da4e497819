#pragma once

#include <algorithm>
#include <array>

#include "formats/image_sizes.h"
#include "proto/caffe.pb.h"

namespace cortado {

// Where a box, in fractions of the net's input, lies in the pixels of the image from which `resize` made that input.
// Along x and y, that is a fraction times the scale plus the shift, clipped to the size.
struct PixelFrame {
  PixelFrame(const SizedImage& image, const caffe::ResizeParameter& resize)
      : size{static_cast<float>(image.width), static_cast<float>(image.height)}, scale(size) {
    using Resize = caffe::ResizeParameter;
    if (resize.resize_mode() == Resize::FIT_SMALL_SIZE && resize.width_scale() > 0 && resize.height_scale() > 0) {
      scale = {static_cast<float>(resize.width_scale()), static_cast<float>(resize.height_scale())};
    }
    if (resize.resize_mode() != Resize::FIT_LARGE_SIZE_AND_PAD || resize.width() == 0 || resize.height() == 0) return;
    const float aspect = static_cast<float>(resize.width()) / static_cast<float>(resize.height());
    scale = {std::max(size[0], size[1] * aspect), std::max(size[1], size[0] / aspect)};
    shift = {(size[0] - scale[0]) / 2, (size[1] - scale[1]) / 2};
  }

  float to_pixels(float fraction, int axis) const {
    return std::clamp(fraction * scale[axis] + shift[axis], 0.F, size[axis]);
  }

  std::array<float, 2> size, scale, shift{};
};

}  // namespace cortado
