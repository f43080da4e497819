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

// Refuses an empty or oversized image.
Extent checked_extent(int64_t height, int64_t width);

inline int channels_for(Colors colors, int stored) {
  return colors == Colors::kGray ? 1 : colors == Colors::kBgr ? 3 : stored;
}

// Writes a pixel of 1 or 3 channels. Gray is BT.601 luma in 14 bits.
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
