#pragma once

#include <optional>
#include <vector>

#include "data/boxes/distortion.h"
#include "data/boxes/resizing.h"
#include "data/transform.h"

// SSD's augmentation. Where a sample comes from, and so its boxes, is settled before any pixel is decoded.
namespace cortado {

// Draws windows of an image, and accepts those that any box fits.
struct WindowSampler {
  // The intersection of a window and a box is taken as a share of this.
  enum class Measure : uint8_t { kNone, kUnion, kWindow, kBox };

  float min_scale = 1, max_scale = 1, min_aspect = 1, max_aspect = 1;
  Measure measure = Measure::kNone;
  float least = 0, most = 1;
  int trials = 0, enough = 0;
};

// In the order in which they act. The crop and the mirror of a Transform come after them.
struct BoxTransform {
  std::optional<Distortion> distortion;
  float expansion_probability = 0, max_expansion = 1;
  std::vector<float> backdrop;  // of an expanded image, as in a Scene
  std::vector<WindowSampler> samplers;
  std::optional<Resizing> resizing;

  // What a box needs to stay in a window.
  bool needs_centre = false;
  std::optional<float> needs_share;  // more than this much of its area
};

struct BoxSample {
  Window window;  // of the image, which it may reach beyond or miss
  ResizeFilter filter = ResizeFilter::kLinear;
  SamplePlacement crop;  // of the resized window
  std::vector<AnnotatedBox> boxes;
};

// `random` is the sample's own. Refuses an image that ends up smaller than the crop.
BoxSample plan_box_sample(const BoxTransform& steps, const Transform& last, Extent image,
                          std::vector<AnnotatedBox> boxes, const Random& random);

}  // namespace cortado
