// From the numbers that a file stores to the class of each pixel.
#include <algorithm>

#include "cortado/error.h"
#include "formats/images/codecs.h"

namespace cortado {
namespace {

// The indices of a colour palette are the classes, as in PASCAL VOC. A palette of grays is only a way to store a gray
// image, which PNG optimisers choose anew for each file, so there the gray level is the class.
void apply_gray_palette(const Palette& palette, int bits, LabelImage& labels) {
  if (palette.empty() || !std::all_of(palette.begin(), palette.end(), is_gray)) return;
  const bool black_and_white = bits == 1 && std::all_of(palette.begin(), palette.end(),
                                                        [](uint32_t color) { return color == 0 || color == 0xffffff; });
  for (float& value : labels.pixels) {
    const auto index = static_cast<size_t>(value);
    if (index >= palette.size()) throw UserError("it is damaged: its palette has no entry {}", index);
    value = static_cast<float>(palette[index] & (black_and_white ? 1 : 0xff));
  }
}

void merge_equal_channels(LabelImage& labels) {
  const size_t count = labels.pixels.size() / 3;
  for (size_t i = 0; i < count; ++i) {
    const float blue = labels.pixels[3 * i], green = labels.pixels[3 * i + 1], red = labels.pixels[3 * i + 2];
    if (blue != green || green != red) {
      throw UserError("it is a label image in colour: the pixel in row {} and column {} is RGB ({}, {}, {})",
                      i / labels.width, i % labels.width, red, green, blue)
          .hint("map each colour to its class number, and save those as a gray or palette PNG");
    }
    labels.pixels[i] = blue;
  }
  labels.reshape(1, labels.extent());
}

}  // namespace

void LabelImage::reshape(int new_channels, Extent extent) {
  channels = new_channels;
  height = extent.height;
  width = extent.width;
  pixels.resize(size_t{1} * channels * height * width);
}

Palette ImageDecoder::decode_numbers(LabelImage& out) {
  info_.channels = 3;
  Image image;
  decode(image);
  out.reshape(3, image.extent());
  std::copy(image.pixels.begin(), image.pixels.end(), out.pixels.begin());
  return {};
}

void ImageDecoder::decode_labels(LabelImage& out) {
  const Palette palette = decode_numbers(out);
  apply_gray_palette(palette, info_.stored_bits, out);
  if (out.channels == 3) merge_equal_channels(out);
}

}  // namespace cortado
