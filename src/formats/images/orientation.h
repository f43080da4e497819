#pragma once

#include <cstddef>
#include <string_view>
#include <utility>

#include "formats/images/image.h"

// Orientations are numbered 1 to 8, as in EXIF and TIFF.
namespace cortado {

constexpr int kUpright = 1;

// From the first directory of an EXIF block, with or without JPEG's signature. Upright if the block does not say.
int exif_orientation(std::string_view exif);

inline Extent upright_extent(Extent stored, int orientation) {
  return orientation >= 5 ? Extent{stored.width, stored.height} : stored;
}

// For an Image or a LabelImage.
template <typename Raster>
void turn_upright(Raster& image, int orientation) {
  if (orientation == kUpright) return;
  const bool swap = orientation >= 5;
  const bool flip_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool flip_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const Raster stored = image;
  if (swap) std::swap(image.height, image.width);
  auto* to = image.pixels.data();
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      ptrdiff_t row = swap ? x : y, column = swap ? y : x;
      if (flip_rows) row = stored.height - 1 - row;
      if (flip_columns) column = stored.width - 1 - column;
      const auto* from = stored.pixels.data() + (row * stored.width + column) * stored.channels;
      for (int c = 0; c < stored.channels; ++c) *to++ = from[c];
    }
  }
}

}  // namespace cortado
