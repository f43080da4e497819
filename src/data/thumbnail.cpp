#include "data/thumbnail.h"

#include <algorithm>
#include <cmath>

namespace cortado {

std::optional<Image> sample_as_image(const HostTensor& batch, int64_t row, bool is_rgb) {
  constexpr int64_t kLongestSide = 65535;
  const Shape& shape = batch.spec.shape;
  const bool has_bytes = batch.spec.dtype == DType::kU8;
  if (shape.rank() != 4 || (shape[1] != 1 && shape[1] != 3) || (!has_bytes && batch.spec.dtype != DType::kF32))
    return {};
  if (row >= shape[0] || std::min(shape[2], shape[3]) < 2 || std::max(shape[2], shape[3]) > kLongestSide) return {};

  const int64_t channels = shape[1], area = shape[2] * shape[3], count = channels * area;
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t pixel = i / channels, channel = is_rgb ? channels - 1 - i % channels : i % channels;
    const int64_t at = row * count + (batch.spec.channels_last ? pixel * channels + channel : channel * area + pixel);
    const float value = has_bytes ? static_cast<float>(batch.as<uint8_t>()[at]) : batch.as<float>()[at];
    values[i] = std::isfinite(value) ? value : 0;
  }
  const double low = has_bytes ? 0 : std::ranges::min(values), high = has_bytes ? 255 : std::ranges::max(values);
  Image image;
  image.reshape(static_cast<int>(channels), {static_cast<int>(shape[2]), static_cast<int>(shape[3])});
  std::ranges::transform(values, image.pixels.begin(), [&](float value) {
    return static_cast<uint8_t>(high > low ? std::lround((value - low) * 255 / (high - low)) : 0);
  });
  return image;
}

// Each pixel is the mean of a square, whose side is a whole number.
Image thumbnail_of(const Image& image) {
  constexpr int kSide = 160;
  const int step = (std::max(image.height, image.width) - 1) / kSide + 1;
  Image small;
  small.reshape(image.channels, {(image.height - 1) / step + 1, (image.width - 1) / step + 1});
  std::vector<int> sums(small.pixels.size()), counts(small.pixels.size());
  for (int y = 0; y < image.height; ++y) {
    for (size_t i = 0; i < image.row_bytes(); ++i) {
      const size_t x = i / image.channels,
                   at = y / step * small.row_bytes() + x / step * image.channels + i % image.channels;
      sums[at] += image.row(y)[i];
      ++counts[at];
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) small.pixels[i] = static_cast<uint8_t>(sums[i] / counts[i]);
  return small;
}

}  // namespace cortado
