#pragma once

#include <cstdint>

#include "base/random.h"
#include "data/pixels.h"

namespace cortado {

// SSD's changes of colour. Each part happens with its own probability, by an amount that is uniform between its bounds.
struct Distortion {
  struct Part {
    float probability = 0, least = 0, most = 0;
  };
  Part brightness;                // added
  Part contrast;                  // a factor
  Part saturation;                // a factor
  Part hue;                       // added, in units of 2 degrees
  float shuffle_probability = 0;  // of the channels
};

// Changes interleaved pixels in place. Saturation, hue and the shuffle apply to three channels only.
void distort(const Distortion& distortion, const Pixels<uint8_t>& image, const Random& random);

}  // namespace cortado
