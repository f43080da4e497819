#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "data/pixels.h"

// What the augmentations of colour share.
namespace cortado {

constexpr std::array<float, 3> kLuma = {0.114F, 0.587F, 0.299F};  // of blue, green and red

inline uint8_t to_byte(float value) { return static_cast<uint8_t>(std::clamp(value + 0.5F, 0.F, 255.F)); }

inline float mean_luma(const Pixels<uint8_t>& image) {
  double total = 0;
  for (int c = 0; c < image.channels; ++c) {
    int64_t sum = 0;
    for (int y = 0; y < image.height; ++y) {
      for (int x = 0; x < image.width; ++x) sum += image.at(c, y, x);
    }
    total += static_cast<double>(sum) * (image.channels == 3 ? kLuma[c] : 1.0 / image.channels);
  }
  return static_cast<float>(total / image.height / image.width);
}

}  // namespace cortado
