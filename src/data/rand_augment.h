#pragma once

#include <cstdint>

#include "base/random.h"
#include "data/pixels.h"

// RandAugment (Cubuk et al., 2019), with the operations and ranges of timm's "rand-m9-mstd0.5-inc1".
namespace cortado {

struct RandAugment {
  int operations = 0;
  float magnitude = 0, magnitude_std = 0;  // on a scale of 0 to 10
  float probability = 0;                   // that an operation which is drawn is also applied
  bool operator==(const RandAugment& other) const = default;
};

enum class ImageOperation : uint8_t {
  kAutoContrast,
  kEqualize,
  kInvert,
  kPosterize,
  kSolarize,
  kSolarizeAdd,
  kColor,
  kContrast,
  kBrightness,
  kSharpness,
  kRotate,
  kShearX,
  kShearY,
  kTranslateX,
  kTranslateY,
};

// In place, on a gray or BGR image. `strength` is from -1 to 1; operations that have one direction take its size.
void apply_operation(ImageOperation operation, float strength, const Pixels<uint8_t>& image);

// `random` is the sample's own.
void rand_augment(const RandAugment& options, const Pixels<uint8_t>& image, const Random& random);

}  // namespace cortado
