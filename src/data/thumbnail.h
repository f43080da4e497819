#pragma once

#include <cstdint>
#include <optional>

#include "base/host_tensor.h"
#include "formats/images/image.h"

// Samples as small pictures for people.
namespace cortado {

// Nothing unless the batch is one of gray or colour images. Floats are stretched over the range of a byte.
std::optional<Image> sample_as_image(const HostTensor& batch, int64_t row, bool is_rgb);

// In its own proportions, and at most 160 pixels on a side.
Image thumbnail_of(const Image& image);

}  // namespace cortado
