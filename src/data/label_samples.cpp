#include "data/label_samples.h"

#include <algorithm>
#include <cmath>

#include "cortado/error.h"
#include "data/warp.h"

namespace cortado {
namespace {

Pixels<const float> resized_classes(Extent extent, LabelBuffers& buffers) {
  const auto decoded = Pixels<const float>::planar(buffers.decoded.pixels.data(), 1, buffers.decoded.extent());
  if (decoded.extent() == extent) return decoded;
  buffers.resized.reshape(1, extent);
  resize_nearest(decoded, Pixels<float>::planar(buffers.resized.pixels.data(), 1, extent));
  return Pixels<const float>::planar(buffers.resized.pixels.data(), 1, extent);
}

}  // namespace

Pixels<const float> decode_classes(ImageDecoder& decoder, Extent extent, LabelBuffers& buffers) {
  decoder.decode_labels(buffers.decoded);
  return resized_classes(extent, buffers);
}

Pixels<const float> widen_classes(const Pixels<const uint8_t>& bytes, Extent extent, LabelBuffers& buffers) {
  buffers.decoded.reshape(1, bytes.extent());
  float* to = buffers.decoded.pixels.data();
  for (int y = 0; y < bytes.height; ++y) {
    for (int x = 0; x < bytes.width; ++x) *to++ = bytes.at(0, y, x);
  }
  return resized_classes(extent, buffers);
}

void place_classes(const Transform& transform, const SamplePlacement& placement, const Pixels<const float>& classes,
                   const Pixels<float>& to) {
  const Pixels<const float> visible = classes.part(placement.visible);
  if (transform.resized_crop) {
    resize_nearest(visible, placement.flipped(to));
  } else {
    SamplePlacement unturned = placement;
    unturned.rotation = 0;
    place(transform, unturned, visible, to);
  }
  if (placement.rotation != 0) warp_nearest(to, AffineMap::rotation(placement.rotation));
}

template <typename T>
void check_scaled_classes(const Pixels<T>& sample, const ClassScaling& scaling) {
  float largest = 0;
  for (int c = 0; c < sample.channels; ++c) {
    for (int y = 0; y < sample.height; ++y) {
      for (int x = 0; x < sample.width; ++x) {
        largest = std::max(largest, std::abs((static_cast<float>(sample.at(c, y, x)) - scaling.mean) * scaling.scale));
      }
    }
  }
  if (largest == 0 || largest >= 1) return;
  throw UserError("it holds class labels, and the scale of {} in layer '{}' makes them fractions that count as class 0",
                  scaling.scale, scaling.layer)
      .hint("remove the scale from that layer; for masks of 0 and 255, give 0.004");
}
template void check_scaled_classes(const Pixels<uint8_t>&, const ClassScaling&);
template void check_scaled_classes(const Pixels<float>&, const ClassScaling&);

}  // namespace cortado
