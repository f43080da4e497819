#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "formats/images/image.h"

// What image.cpp and the files of the formats share.
namespace cortado {

std::unique_ptr<ImageDecoder> open_jpeg(std::string_view file, Colors colors);
std::unique_ptr<ImageDecoder> open_png(std::string_view file, Colors colors);
std::unique_ptr<ImageDecoder> open_bmp(std::string_view file, Colors colors);
std::unique_ptr<ImageDecoder> open_pnm(std::string_view file, Colors colors);
std::unique_ptr<ImageDecoder> open_tiff(std::string_view file, Colors colors);
std::unique_ptr<ImageDecoder> open_webp(std::string_view file, Colors colors);

// An unsigned number in a file, or 0 if it lies past the end.
inline size_t number_at(std::string_view file, size_t at, size_t bytes, bool big_endian) {
  size_t value = 0;
  for (size_t i = 0; i < bytes && at + bytes <= file.size(); ++i) {
    value = value << 8 | static_cast<uint8_t>(file[at + (big_endian ? i : bytes - 1 - i)]);
  }
  return value;
}

// Of a Palette's entry.
inline bool is_gray(uint32_t color) { return color == (color & 0xff) * 0x10101; }

// Refuses an empty or oversized image.
Extent checked_extent(int64_t height, int64_t width);

inline int channels_for(Colors colors, int stored) {
  return colors == Colors::kGray ? 1 : colors == Colors::kBgr ? 3 : stored;
}

// Writes a pixel as gray, or as the first three of its channels. Gray is BT.601 luma in 14 bits.
inline void put_pixel(uint8_t* to, int channels, int blue, int green, int red) {
  if (channels == 1) {
    to[0] = static_cast<uint8_t>((1868 * blue + 9617 * green + 4899 * red + 8192) >> 14);
    return;
  }
  to[0] = static_cast<uint8_t>(blue);
  to[1] = static_cast<uint8_t>(green);
  to[2] = static_cast<uint8_t>(red);
}

}  // namespace cortado
