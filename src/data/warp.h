#pragma once

#include <optional>

#include "data/pixels.h"

namespace cortado {

// Where a pixel comes from: (xx x + xy y + x0, yx x + yy y + y0), in pixels from the centre of the image.
struct AffineMap {
  float xx = 1, xy = 0, x0 = 0;
  float yx = 0, yy = 1, y0 = 0;

  // Anticlockwise.
  static AffineMap rotation(float degrees);
};

// Both work in place. Past its edges the image has `fill`, or without that its mirror image.
template <typename T>
void warp_bilinear(const Pixels<T>& image, const AffineMap& map, std::optional<float> fill = std::nullopt);
void warp_nearest(const Pixels<float>& image, const AffineMap& map);

}  // namespace cortado
