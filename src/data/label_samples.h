#pragma once

#include <cstdint>
#include <string>

#include "data/transform.h"

// Samples whose values are classes, which must never be blended. Errors speak of a label image as "it"; the caller
// names it.
namespace cortado {

// Memory that one thread uses for label image after label image.
struct LabelBuffers {
  LabelImage decoded, resized;
};

// The classes of a label image at that size. They lie in `buffers`.
Pixels<const float> decode_classes(ImageDecoder& decoder, Extent extent, LabelBuffers& buffers);
// The same for bytes in one channel.
Pixels<const float> widen_classes(const Pixels<const uint8_t>& bytes, Extent extent, LabelBuffers& buffers);

// Writes all of `to` from the whole of a label image.
void place_classes(const Transform& transform, const SamplePlacement& placement, const Pixels<const float>& classes,
                   const Pixels<float>& to);

// How a layer turns gray levels into classes.
struct ClassScaling {
  std::string layer;
  float mean = 0, scale = 1;
};

// A loss takes the whole part of a label, so this refuses a sample whose classes all become 0 once they are scaled.
template <typename T>
void check_scaled_classes(const Pixels<T>& sample, const ClassScaling& scaling);

}  // namespace cortado
