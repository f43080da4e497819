#pragma once

#include <optional>

#include "base/random.h"
#include "data/pixels.h"

// What happens to a sample on the host. The mean and the scale are left to the device.
namespace cortado {

// Rectangles by their share of an image's area, and their width over their height.
struct RectangleRange {
  float min_area = 1, max_area = 1;
  float min_aspect = 1, max_aspect = 1;
};

// Each is the largest change either way: a share of the value, or for the hue of a full turn.
struct ColorJitter {
  float brightness = 0, contrast = 0, saturation = 0, hue = 0;
};

struct Erasing {
  float probability = 0;
  RectangleRange rectangles;
};

// In the order in which they act.
struct Transform {
  int padding = 0;  // zeros on every side, which a crop may reach into
  Extent crop;      // none if 0 x 0
  bool random_crop = false;
  std::optional<RectangleRange> resized_crop;  // a random rectangle is resized to `crop`
  bool mirror = false;
  std::optional<ColorJitter> jitter;
  std::optional<Erasing> erasing;

  Extent result(Extent image) const { return crop.height > 0 ? crop : image; }
  // Whether samples come from different places of their images.
  bool moves_pixels() const { return mirror || padding > 0 || (crop.height > 0 && random_crop); }
};

// Where a sample is taken from.
struct SamplePlacement {
  Window window;   // may reach into the padding
  Window visible;  // its part that is in the image; may be empty
  bool mirrored = false;
};

// In all of these `random` is the sample's own.

// Refuses an image that is smaller than the crop.
SamplePlacement choose_placement(const Transform& transform, Extent image, const Random& random);

// Writes all of `to` from the pixels of placement.visible.
void place(const Transform& transform, const SamplePlacement& placement, const Pixels<const uint8_t>& visible,
           const Pixels<uint8_t>& to);
void place(const Transform& transform, const SamplePlacement& placement, const Pixels<const float>& visible,
           const Pixels<float>& to);

// Colour jitter and erasing, in place.
void disturb(const Transform& transform, const Pixels<uint8_t>& sample, const Random& random);
void disturb(const Transform& transform, const Pixels<float>& sample, const Random& random);

}  // namespace cortado
