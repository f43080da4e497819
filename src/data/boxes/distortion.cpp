#include "data/boxes/distortion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

namespace cortado {
namespace {

// A resumed run draws these again, so their numbering must stay.
enum Draw : uint8_t { kContrastFirst, kBrightness, kContrast, kSaturation, kHue, kShuffles, kOrder };

std::optional<float> draw_amount(const Distortion::Part& part, const Random& random) {
  if (random.uniform(0) >= part.probability) return std::nullopt;
  return std::lerp(part.least, part.most, random.uniform(1));
}

// Rounds to the nearest whole number, in a form that vectorises.
float rounded(float value) {
  constexpr float kWholeNumbersOnly = 0x1.8p23F;
  return (value + kWholeNumbersOnly) - kWholeNumbersOnly;
}
float clamped(float value, float least, float most) { return std::min(std::max(value, least), most); }
float as_byte(float value) { return rounded(clamped(value, 0, 255)); }

// Some pixels of a row, channel by channel.
constexpr int kStripPixels = 256;
using Strip = std::array<std::array<float, kStripPixels>, 3>;

// Goes to 8-bit HSV and back, as OpenCV does.
void change_in_hsv(Strip& strip, int count, float saturation_factor, float hue_shift) {
  for (int i = 0; i < count; ++i) {
    const float blue = strip[0][i], green = strip[1][i], red = strip[2][i];
    const float value = std::max(std::max(blue, green), red), spread = value - std::min(std::min(blue, green), red);
    const float saturation = as_byte(rounded(255 * spread / std::max(value, 1.F)) * saturation_factor);
    const float of_red = green - blue, of_green = blue - red + 2 * spread, of_blue = red - green + 4 * spread;
    const float sextants = value == red ? of_red : value == green ? of_green : of_blue;
    const float turned = rounded(30 * sextants / std::max(spread, 1.F));
    const float hue = as_byte(turned + (turned < 0 ? 180.F : 0.F) + hue_shift) * (1.F / 30);
    const float chroma = value * saturation * (1.F / 255);
    // A channel is full within a sextant of its own hue, and fades out over the next one.
    const auto channel = [&](float own_hue) {
      const float distance = std::min(std::abs(hue - own_hue), std::abs(std::abs(hue - own_hue) - 6));
      return rounded(value - chroma * clamped(distance - 1, 0, 1));
    };
    strip[0][i] = channel(4);
    strip[1][i] = channel(2);
    strip[2][i] = channel(0);
  }
}

void change_levels(const Pixels<uint8_t>& image, float shift, float factor) {
  if (shift == 0 && factor == 1) return;
  std::array<uint8_t, 256> changed{};
  for (int level = 0; level < 256; ++level) {
    changed[level] = static_cast<uint8_t>(as_byte(as_byte(static_cast<float>(level) + shift) * factor));
  }
  const int size = image.width * image.channels;
  for (int y = 0; y < image.height; ++y) {
    uint8_t* row = &image.at(0, y, 0);
    for (int i = 0; i < size; ++i) row[i] = changed[row[i]];
  }
}

void change_colors(const Pixels<uint8_t>& image, float saturation, float hue, std::array<int, 3> order) {
  if (saturation == 1 && hue == 0 && std::ranges::is_sorted(order)) return;
  Strip strip{};
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; x += kStripPixels) {
      const int count = std::min(kStripPixels, image.width - x);
      uint8_t* __restrict pixels = &image.at(0, y, x);
      for (int i = 0; i < count; ++i) {
        for (int c = 0; c < 3; ++c) strip[c][i] = pixels[3 * i + c];
      }
      if (saturation != 1) change_in_hsv(strip, count, saturation, 0);
      if (hue != 0) change_in_hsv(strip, count, 1, hue);
      for (int i = 0; i < count; ++i) {
        for (int c = 0; c < 3; ++c) pixels[3 * i + c] = static_cast<uint8_t>(strip[order[c]][i]);
      }
    }
  }
}

}  // namespace

void distort(const Distortion& distortion, const Pixels<uint8_t>& image, const Random& random) {
  const bool contrast_first = random.below(kContrastFirst, 2) == 0;
  const float contrast = draw_amount(distortion.contrast, random.fork(kContrast)).value_or(1);
  change_levels(image, draw_amount(distortion.brightness, random.fork(kBrightness)).value_or(0),
                contrast_first ? contrast : 1);
  if (image.channels == 3) {
    std::array<int, 3> order = {0, 1, 2};
    const bool shuffles = random.uniform(kShuffles) < distortion.shuffle_probability;
    for (uint64_t turns = shuffles ? random.below(kOrder, 6) : 0; turns > 0; --turns)
      std::ranges::next_permutation(order);
    change_colors(image, draw_amount(distortion.saturation, random.fork(kSaturation)).value_or(1),
                  draw_amount(distortion.hue, random.fork(kHue)).value_or(0), order);
  }
  if (!contrast_first) change_levels(image, 0, contrast);
}

}  // namespace cortado
