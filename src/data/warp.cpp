#include "data/warp.h"

#include <cmath>
#include <numbers>
#include <type_traits>
#include <vector>

namespace cortado {
namespace {

int reflected(int position, int size) {
  if (position >= 0 && position < size) return position;
  const int within_two = (position % (2 * size) + 2 * size) % (2 * size);
  return within_two < size ? within_two : 2 * size - 1 - within_two;
}

// Calls `write` with a copy of the image, each pixel's row and column, and the row and column that it comes from.
template <typename T, typename Write>
void for_each_pixel(const Pixels<T>& image, const AffineMap& map, const Write& write) {
  thread_local std::vector<T> values;
  values.resize(static_cast<size_t>(image.channels) * image.height * image.width);
  const auto copy = Pixels<T>::interleaved(values.data(), image.channels, image.extent());
  copy_pixels(image.read_only(), copy);
  const float middle_x = static_cast<float>(image.width - 1) / 2, middle_y = static_cast<float>(image.height - 1) / 2;
  for (int y = 0; y < image.height; ++y) {
    for (int x = 0; x < image.width; ++x) {
      const float right = static_cast<float>(x) - middle_x, down = static_cast<float>(y) - middle_y;
      write(copy, y, x, map.yx * right + map.yy * down + map.y0 + middle_y,
            map.xx * right + map.xy * down + map.x0 + middle_x);
    }
  }
}

}  // namespace

AffineMap AffineMap::rotation(float degrees) {
  const float angle = degrees * std::numbers::pi_v<float> / 180;
  return {.xx = std::cos(angle), .xy = -std::sin(angle), .yx = std::sin(angle), .yy = std::cos(angle)};
}

template <typename T>
void warp_bilinear(const Pixels<T>& image, const AffineMap& map, std::optional<float> fill) {
  const float last_row = static_cast<float>(image.height) - 0.5F, last_column = static_cast<float>(image.width) - 0.5F;
  for_each_pixel(image, map, [&](const Pixels<T>& from, int y, int x, float row, float column) {
    if (fill && (row < -0.5F || row > last_row || column < -0.5F || column > last_column)) {
      for (int c = 0; c < from.channels; ++c) image.at(c, y, x) = static_cast<T>(*fill);
      return;
    }
    const int above = static_cast<int>(std::floor(row)), before = static_cast<int>(std::floor(column));
    const float down = row - static_cast<float>(above), across = column - static_cast<float>(before);
    const int top = reflected(above, from.height), bottom = reflected(above + 1, from.height);
    const int left = reflected(before, from.width), right = reflected(before + 1, from.width);
    for (int c = 0; c < from.channels; ++c) {
      const auto along = [&](int line) {
        return (1 - across) * static_cast<float>(from.at(c, line, left)) +
               across * static_cast<float>(from.at(c, line, right));
      };
      const float value = (1 - down) * along(top) + down * along(bottom);
      image.at(c, y, x) = static_cast<T>(std::is_integral_v<T> ? value + 0.5F : value);
    }
  });
}
template void warp_bilinear(const Pixels<uint8_t>&, const AffineMap&, std::optional<float>);
template void warp_bilinear(const Pixels<float>&, const AffineMap&, std::optional<float>);

void warp_nearest(const Pixels<float>& image, const AffineMap& map) {
  for_each_pixel(image, map, [&](const Pixels<float>& from, int y, int x, float row, float column) {
    const int nearest_row = reflected(static_cast<int>(std::lround(row)), from.height);
    const int nearest_column = reflected(static_cast<int>(std::lround(column)), from.width);
    for (int c = 0; c < from.channels; ++c) image.at(c, y, x) = from.at(c, nearest_row, nearest_column);
  });
}

}  // namespace cortado
