#include "data/transform.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/limits.h"
#include "cortado/error.h"
#include "data/colors.h"
#include "data/warp.h"

namespace cortado {
namespace {

// A sample's random numbers. A resumed run draws them again, so their numbering must stay.
enum Draw : uint8_t {
  kTop,
  kLeft,
  kMirror,
  kResizedCrop,
  kBrightness,
  kContrast,
  kSaturation,
  kHue,
  kErases,
  kErasedRectangle,
  kErasedNoise,
  kVerticalFlip,
  kRotation,
  kRandAugment,
};

Window random_window(Extent window, Extent image, const Random& random) {
  return {static_cast<int>(random.below(kTop, image.height - window.height + 1)),
          static_cast<int>(random.below(kLeft, image.width - window.width + 1)), window.height, window.width};
}

Window central_window(Extent window, Extent image) {
  return {(image.height - window.height) / 2, (image.width - window.width) / 2, window.height, window.width};
}

// torchvision rounds half a pixel to the even number, and the models that scale the shorter side were measured with it.
Window rounded_central_window(Extent window, Extent image) {
  const auto half = [](int room) { return static_cast<int>(std::lrint(room / 2.0)); };
  return {half(image.height - window.height), half(image.width - window.width), window.height, window.width};
}

int round_to_int(double number) { return static_cast<int>(std::lround(std::min(number, 1e9))); }

// The area is uniform and the aspect log-uniform. None if ten tries do not fit in the image.
std::optional<Window> random_rectangle(const RectangleRange& range, Extent image, const Random& random) {
  for (uint64_t attempt = 0; attempt < 10; ++attempt) {
    const double share = std::lerp(range.min_area, range.max_area, random.uniform(3 * attempt));
    const double area = share * image.height * image.width;
    const double aspect =
        range.min_aspect * std::pow(range.max_aspect / range.min_aspect, random.uniform(3 * attempt + 1));
    const Extent size{round_to_int(std::sqrt(area / aspect)), round_to_int(std::sqrt(area * aspect))};
    if (size.height > 0 && size.width > 0 && size.height <= image.height && size.width <= image.width) {
      return random_window(size, image, random.fork(3 * attempt + 2));
    }
  }
  return std::nullopt;
}

Window largest_central_rectangle(const RectangleRange& range, Extent image) {
  return central_window({std::clamp(round_to_int(image.width / double{range.min_aspect}), 1, image.height),
                         std::clamp(round_to_int(image.height * double{range.max_aspect}), 1, image.width)},
                        image);
}

Window choose_window(const Transform& transform, Extent image, const Random& random) {
  if (transform.resized_crop) {
    return random_rectangle(*transform.resized_crop, image, random.fork(kResizedCrop))
        .value_or(largest_central_rectangle(*transform.resized_crop, image));
  }
  const Extent size = transform.result(image);
  const Extent padded{image.height + 2 * transform.padding, image.width + 2 * transform.padding};
  if (size.height > padded.height || size.width > padded.width) {
    throw UserError("it is {} high and {} wide, which is too small for a crop of {}x{}", image.height, image.width,
                    size.height, size.width)
        .hint("resize the images, or make the crop smaller");
  }
  Window window = transform.random_crop        ? random_window(size, padded, random)
                  : transform.shorter_side > 0 ? rounded_central_window(size, padded)
                                               : central_window(size, padded);
  window.top -= transform.padding;
  window.left -= transform.padding;
  return window;
}

template <typename T, typename ValueAt>
void fill(const Pixels<T> to, const ValueAt& value_at) {
  uint64_t i = 0;
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height; ++y) {
      for (int x = 0; x < to.width; ++x) to.at(c, y, x) = value_at(i++);
    }
  }
}

template <typename T>
void place_unscaled(const SamplePlacement& placement, const Pixels<const T>& from, const Pixels<T>& to) {
  const Window &window = placement.window, &visible = placement.visible;
  if (visible.extent() != window.extent()) fill(to, [](uint64_t /*i*/) { return T{0}; });
  if (visible.height == 0) return;
  const Window inside{visible.top - window.top, visible.left - window.left, visible.height, visible.width};
  copy_pixels(from, placement.flipped(to).part(inside));
}

// Turns colours about the gray axis, then scales their distance from the gray of their own luma.
std::array<std::array<float, 3>, 3> color_mixing(float saturation, float turn) {
  const float angle = 2 * std::numbers::pi_v<float> * turn;
  const float shared = (1 - std::cos(angle)) / 3, skew = std::sin(angle) * std::numbers::inv_sqrt3_v<float>;
  const std::array<float, 3> by_distance = {shared + std::cos(angle), shared - skew, shared + skew};
  std::array<std::array<float, 3>, 3> mixing{};
  for (int from = 0; from < 3; ++from) {
    const auto turned = [&](int to) { return by_distance[(from + 3 - to) % 3]; };
    const float luma = kLuma[0] * turned(0) + kLuma[1] * turned(1) + kLuma[2] * turned(2);
    for (int to = 0; to < 3; ++to) mixing[to][from] = kLuma[from] + saturation * (turned(to) - luma);
  }
  return mixing;
}

// All four changes make one affine map of the colours, so that values are rounded and clipped once.
void jitter_colors(const ColorJitter& jitter, const Pixels<uint8_t> image, const Random& random) {
  const auto factor = [&](Draw draw, float most) {
    return std::lerp(std::max(1 - most, 0.F), 1 + most, random.uniform(draw));
  };
  const float brightness = factor(kBrightness, jitter.brightness), contrast = factor(kContrast, jitter.contrast);
  const float gain = brightness * contrast;
  const float offset = jitter.contrast > 0 ? brightness * (1 - contrast) * mean_luma(image) : 0;
  if (image.channels != 3) {
    std::array<uint8_t, 256> changed{};
    for (int value = 0; value < 256; ++value) changed[value] = to_byte(gain * static_cast<float>(value) + offset);
    for (int c = 0; c < image.channels; ++c) {
      for (int y = 0; y < image.height; ++y) {
        for (int x = 0; x < image.width; ++x) image.at(c, y, x) = changed[image.at(c, y, x)];
      }
    }
    return;
  }
  const auto mixing = color_mixing(factor(kSaturation, jitter.saturation), jitter.hue * (2 * random.uniform(kHue) - 1));
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const float blue = image.at(0, y, x), green = image.at(1, y, x), red = image.at(2, y, x);
      for (int c = 0; c < 3; ++c) {
        image.at(c, y, x) = to_byte(gain * (mixing[c][0] * blue + mixing[c][1] * green + mixing[c][2] * red) + offset);
      }
    }
  }
}

std::optional<Window> choose_erased(const Transform& transform, Extent sample, const Random& random) {
  if (!transform.erasing || random.uniform(kErases) >= transform.erasing->probability) return std::nullopt;
  return random_rectangle(transform.erasing->rectangles, sample, random.fork(kErasedRectangle));
}

template <typename T>
void order_channels(const Transform& transform, const Pixels<T> sample) {
  if (!transform.rgb || sample.channels != 3) return;
  for (int y = 0; y < sample.height; ++y) {
    for (int x = 0; x < sample.width; ++x) std::swap(sample.at(0, y, x), sample.at(2, y, x));
  }
}

[[noreturn]] void refuse_floats(const char* field) { throw UserError("it holds floats, and {} needs bytes", field); }

}  // namespace

Extent Transform::scaled(Extent image) const {
  if (shorter_side == 0) return image;
  const int64_t shorter = std::min(image.height, image.width);
  const int64_t height = int64_t{shorter_side} * image.height / shorter;
  const int64_t width = int64_t{shorter_side} * image.width / shorter;
  if (height * width > limits::kMaxImagePixels) {
    throw UserError("it is {}x{}, so a shorter_side of {} would give it more than {} pixels", image.height, image.width,
                    shorter_side, limits::kMaxImagePixels);
  }
  return {static_cast<int>(height), static_cast<int>(width)};
}

SamplePlacement choose_placement(const Transform& transform, Extent image, const Random& random) {
  const Window window = choose_window(transform, image, random);
  const int top = std::max(window.top, 0), left = std::max(window.left, 0);
  const Window visible{top, left, std::min(window.top + window.height, image.height) - top,
                       std::min(window.left + window.width, image.width) - left};
  return {window, visible.height > 0 && visible.width > 0 ? visible : Window{},
          transform.mirror && random.below(kMirror, 2) == 1,
          transform.vertical_flip && random.below(kVerticalFlip, 2) == 1,
          transform.max_rotation * (2 * random.uniform(kRotation) - 1)};
}

void place(const Transform& transform, const SamplePlacement& placement, const Pixels<const uint8_t>& visible,
           const Pixels<uint8_t>& to) {
  if (transform.resized_crop) {
    resize(visible, transform.interpolation, placement.flipped(to));
  } else {
    place_unscaled(placement, visible, to);
  }
  if (placement.rotation != 0) warp_bilinear(to, AffineMap::rotation(placement.rotation));
}

void place(const Transform& transform, const SamplePlacement& placement, const Pixels<const float>& visible,
           const Pixels<float>& to) {
  if (transform.resized_crop) refuse_floats("random_resized_crop");
  place_unscaled(placement, visible, to);
  if (placement.rotation != 0) warp_bilinear(to, AffineMap::rotation(placement.rotation));
}

void disturb(const Transform& transform, const Pixels<uint8_t>& sample, const Random& random) {
  if (transform.rand_augment) rand_augment(*transform.rand_augment, sample, random.fork(kRandAugment));
  if (transform.jitter) jitter_colors(*transform.jitter, sample, random);
  if (const std::optional<Window> erased = choose_erased(transform, sample.extent(), random)) {
    const Random noise = random.fork(kErasedNoise);
    fill(sample.part(*erased), [&noise](uint64_t i) { return static_cast<uint8_t>(noise.bits(i)); });
  }
  order_channels(transform, sample);
}

void disturb(const Transform& transform, const Pixels<float>& sample, const Random& random) {
  if (transform.rand_augment) refuse_floats("rand_augment");
  if (transform.jitter) refuse_floats("color_jitter");
  if (const std::optional<Window> erased = choose_erased(transform, sample.extent(), random)) {
    fill(sample.part(*erased), [](uint64_t /*i*/) { return 0.F; });
  }
  order_channels(transform, sample);
}

}  // namespace cortado
