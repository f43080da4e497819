#pragma once

#include <optional>

#include "base/random.h"
#include "data/antialiased_resize.h"
#include "data/pixels.h"
#include "data/rand_augment.h"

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
  int shorter_side = 0;                                  // none if 0; the caller resizes, as it decodes
  Interpolation interpolation = Interpolation::kOpenCv;  // of all resizing, but for that of label images
  int padding = 0;                                       // zeros on every side, which a crop may reach into
  Extent crop;                                           // none if 0 x 0
  bool random_crop = false;
  std::optional<RectangleRange> resized_crop;  // a random rectangle is resized to `crop`
  bool mirror = false, vertical_flip = false;
  float max_rotation = 0;  // in degrees
  std::optional<RandAugment> rand_augment;
  std::optional<ColorJitter> jitter;
  std::optional<Erasing> erasing;
  bool rgb = false;

  // The size of an image at `shorter_side`.
  Extent scaled(Extent image) const;
  Extent result(Extent image) const { return crop.height > 0 ? crop : image; }
  // Whether samples come from different places of their images.
  bool moves_pixels() const { return mirror || vertical_flip || padding > 0 || (crop.height > 0 && random_crop); }
};

// Where a sample is taken from.
struct SamplePlacement {
  Window window;   // may reach into the padding
  Window visible;  // its part that is in the image; may be empty
  bool mirrored = false, upside_down = false;
  float rotation = 0;  // in degrees

  // The view of a sample in which its pixels are written as they lie in the image.
  template <typename T>
  Pixels<T> flipped(const Pixels<T>& sample) const {
    const Pixels<T> view = mirrored ? sample.mirrored() : sample;
    return upside_down ? view.upside_down() : view;
  }
};

// In all of these `random` is the sample's own.

// Refuses an image that is smaller than the crop.
SamplePlacement choose_placement(const Transform& transform, Extent image, const Random& random);

// Writes all of `to` from the pixels of placement.visible.
void place(const Transform& transform, const SamplePlacement& placement, const Pixels<const uint8_t>& visible,
           const Pixels<uint8_t>& to);
void place(const Transform& transform, const SamplePlacement& placement, const Pixels<const float>& visible,
           const Pixels<float>& to);

// RandAugment, colour jitter, erasing and the order of the channels, in place.
void disturb(const Transform& transform, const Pixels<uint8_t>& sample, const Random& random);
void disturb(const Transform& transform, const Pixels<float>& sample, const Random& random);

}  // namespace cortado
