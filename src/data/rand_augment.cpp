#include "data/rand_augment.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "data/colors.h"
#include "data/warp.h"

namespace cortado {
namespace {

constexpr int kOperations = static_cast<int>(ImageOperation::kTranslateY) + 1;
constexpr float kFill = 128;

using Histogram = std::array<int64_t, 256>;

// `change` gives the new value, as a float, of each of the 256.
template <typename Change>
void map_channel(const Pixels<uint8_t> image, int channel, const Change& change) {
  std::array<uint8_t, 256> table{};
  for (int value = 0; value < 256; ++value) table[value] = to_byte(static_cast<float>(change(value)));
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) image.at(channel, y, x) = table[image.at(channel, y, x)];
  }
}

template <typename Change>
void map_values(const Pixels<uint8_t>& image, const Change& change) {
  for (int c = 0; c < image.channels; ++c) map_channel(image, c, change);
}

Histogram histogram_of(const Pixels<uint8_t> image, int channel) {
  Histogram counts{};
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) ++counts[image.at(channel, y, x)];
  }
  return counts;
}

// Stretches each channel to the whole range, either evenly or so that all levels become about equally common.
void spread_levels(const Pixels<uint8_t>& image, bool equalizes) {
  for (int c = 0; c < image.channels; ++c) {
    const Histogram counts = histogram_of(image, c);
    int darkest = 0, brightest = 255;
    while (counts[darkest] == 0) ++darkest;
    while (counts[brightest] == 0) --brightest;
    if (darkest == brightest) continue;
    Histogram darker{};
    for (int value = 1; value < 256; ++value) darker[value] = darker[value - 1] + counts[value - 1];
    const int64_t per_level = darker[brightest] / 255;
    if (!equalizes) {
      map_channel(image, c, [&](int value) { return 255.0 * (value - darkest) / (brightest - darkest); });
    } else if (per_level > 0) {
      map_channel(image, c, [&](int value) { return (darker[value] + per_level / 2) / per_level; });
    }
  }
}

// A factor of 0 gives `plain`, 1 the value itself, and more exaggerates their difference.
float enhanced(float plain, int value, float factor) { return plain + factor * (static_cast<float>(value) - plain); }

void enhance_color(const Pixels<uint8_t> image, float factor) {
  if (image.channels != 3) return;
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      float gray = 0;
      for (int c = 0; c < 3; ++c) gray += kLuma[c] * static_cast<float>(image.at(c, y, x));
      for (int c = 0; c < 3; ++c) image.at(c, y, x) = to_byte(enhanced(gray, image.at(c, y, x), factor));
    }
  }
}

// Against a mean of 3 x 3 pixels in which the middle one counts five times. The border stays.
void enhance_sharpness(const Pixels<uint8_t> image, float factor) {
  thread_local Image copy;
  const Pixels<uint8_t> from = canvas(copy, image.channels, image.extent());
  copy_pixels(image.read_only(), from);
  for (int y = 1; y + 1 < image.height; ++y) {
    for (int x = 1; x + 1 < image.width; ++x) {
      for (int c = 0; c < image.channels; ++c) {
        int sum = 4 * from.at(c, y, x);
        for (int row = y - 1; row <= y + 1; ++row) {
          sum += from.at(c, row, x - 1) + from.at(c, row, x) + from.at(c, row, x + 1);
        }
        image.at(c, y, x) = to_byte(enhanced(static_cast<float>(sum) / 13, from.at(c, y, x), factor));
      }
    }
  }
}

}  // namespace

void apply_operation(ImageOperation operation, float strength, const Pixels<uint8_t>& image) {
  const float size = std::abs(strength), factor = 1 + 0.9F * strength;
  const auto share_of = [&](float most) { return static_cast<int>(size * most); };
  switch (operation) {
    case ImageOperation::kAutoContrast:
    case ImageOperation::kEqualize:
      return spread_levels(image, operation == ImageOperation::kEqualize);
    case ImageOperation::kInvert:
      return map_values(image, [](int value) { return 255 - value; });
    case ImageOperation::kPosterize:
      return map_values(image, [lost = std::min(4 + share_of(4), 7)](int value) { return value >> lost << lost; });
    case ImageOperation::kSolarize:
      return map_values(image, [&](int value) { return value < 256 - share_of(256) ? value : 255 - value; });
    case ImageOperation::kSolarizeAdd:
      return map_values(image, [&](int value) { return value < 128 ? value + share_of(110) : value; });
    case ImageOperation::kColor:
      return enhance_color(image, factor);
    case ImageOperation::kContrast:
      return map_values(image, [&, mean = mean_luma(image)](int value) { return enhanced(mean, value, factor); });
    case ImageOperation::kBrightness:
      return map_values(image, [&](int value) { return enhanced(0, value, factor); });
    case ImageOperation::kSharpness:
      return enhance_sharpness(image, factor);
    case ImageOperation::kRotate:
      return warp_bilinear(image, AffineMap::rotation(30 * strength), kFill);
    case ImageOperation::kShearX:
      return warp_bilinear(image, {.xy = 0.3F * strength}, kFill);
    case ImageOperation::kShearY:
      return warp_bilinear(image, {.yx = 0.3F * strength}, kFill);
    case ImageOperation::kTranslateX:
      return warp_bilinear(image, {.x0 = 0.45F * strength * static_cast<float>(image.width)}, kFill);
    case ImageOperation::kTranslateY:
      return warp_bilinear(image, {.y0 = 0.45F * strength * static_cast<float>(image.height)}, kFill);
  }
}

void rand_augment(const RandAugment& options, const Pixels<uint8_t>& image, const Random& random) {
  // A resumed run draws these again, so their numbering must stay.
  enum Choice : uint8_t { kIsApplied, kOperation, kMagnitude, kDirection };
  for (int turn = 0; turn < options.operations; ++turn) {
    const Random draws = random.fork(turn);
    if (draws.uniform(kIsApplied) >= options.probability) continue;
    const float magnitude = options.magnitude + options.magnitude_std * draws.gaussian(kMagnitude);
    const float size = std::clamp(magnitude / 10, 0.F, 1.F);
    apply_operation(static_cast<ImageOperation>(draws.below(kOperation, kOperations)),
                    draws.below(kDirection, 2) == 0 ? size : -size, image);
  }
}

}  // namespace cortado
