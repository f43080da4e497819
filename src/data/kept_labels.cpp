#include "data/kept_labels.h"

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <vector>

#include "cortado/error.h"
#include "data/label_samples.h"

namespace cortado {
namespace {

// Photographs and depth maps have more levels than this.
constexpr size_t kMostClassesInOneImage = 100;

template <size_t kLevels, typename T>
size_t count_levels(const std::vector<T>& values) {
  std::bitset<kLevels> levels;
  for (const T value : values) levels[static_cast<uint16_t>(static_cast<int>(value))] = true;
  return levels.count();
}

KeptLabels colour_image(std::string_view file, Extent extent) {
  Image resized;
  const Image colour = decode_image(file, Colors::kBgr);
  resize_nearest(pixels_of(colour), canvas(resized, 3, extent));
  return {encode_png(resized)};
}

}  // namespace

KeptLabels labels_to_keep(std::string_view file, const Image& gray, Extent extent) {
  const std::unique_ptr<ImageDecoder> decoder = open_image(file, Colors::kGray);
  if (decoder->info().is_lossy || count_levels<1 << 8>(gray.pixels) > kMostClassesInOneImage) return {};
  LabelBuffers buffers;
  try {
    decode_classes(*decoder, extent, buffers);
  } catch (const UserError&) {
    return colour_image(file, extent);  // the file has been decoded before, so it is not damaged
  }
  const std::vector<float>& classes = buffers.decoded.pixels;
  const bool resized = extent != gray.extent();
  if (!resized && std::equal(classes.begin(), classes.end(), gray.pixels.begin())) return {};

  const bool wide = decoder->info().stored_bits == 16;
  if (wide && *std::max_element(classes.begin(), classes.end()) > UINT8_MAX &&
      count_levels<1 << 16>(classes) > std::min(kMostClassesInOneImage, classes.size() / 2)) {
    return {};
  }
  return {encode_label_png(resized ? buffers.resized : buffers.decoded, wide ? 16 : 8), true};
}

}  // namespace cortado
