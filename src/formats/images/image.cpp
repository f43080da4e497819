#include "formats/images/image.h"

#include <algorithm>
#include <array>

#include "base/input_file.h"
#include "base/limits.h"
#include "base/lower_case.h"
#include "cortado/error.h"
#include "formats/images/codecs.h"
#include "formats/text_file.h"

namespace cortado {
namespace {

// Enough for the largest image with four channels, uncompressed.
constexpr int64_t kMaxImageFileBytes = limits::kMaxImagePixels * 4 + (1 << 20);

std::string describe_non_image(std::string_view file) {
  if (file.empty()) return "empty";
  if (file.starts_with("GIF8")) return "a GIF";
  return describe_content(file.substr(0, 512));
}

// Null if the file is of no known format.
decltype(&open_png) opener_for(std::string_view file) {
  if (file.starts_with("\xff\xd8")) return open_jpeg;
  if (file.starts_with("\x89PNG")) return open_png;
  if (file.starts_with("BM")) return open_bmp;
  if (file.size() > 2 && file[0] == 'P' && file[1] >= '1' && file[1] <= '6') return open_pnm;
  if (file.starts_with("II") || file.starts_with("MM")) {
    constexpr size_t kTiff = 42, kBigTiff = 43;
    const size_t version = number_at(file, 2, 2, /*big_endian=*/file[0] == 'M');
    if (version == kTiff || version == kBigTiff) return open_tiff;
  }
  if (file.starts_with("RIFF") && file.size() > 8 && file.substr(8).starts_with("WEBP")) return open_webp;
  return nullptr;
}

}  // namespace

void Image::reshape(int new_channels, Extent extent) {
  channels = new_channels;
  height = extent.height;
  width = extent.width;
  pixels.resize(row_bytes() * height);
}

Extent checked_extent(int64_t height, int64_t width) {
  if (height <= 0 || width <= 0) throw UserError("the image has no pixels: it is {} high and {} wide", height, width);
  if (height > limits::kMaxImageSide || width > limits::kMaxImageSide || height * width > limits::kMaxImagePixels) {
    throw UserError("the image is {} high and {} wide; the limits are {} a side and {} pixels", height, width,
                    limits::kMaxImageSide, limits::kMaxImagePixels);
  }
  return {static_cast<int>(height), static_cast<int>(width)};
}

bool has_image_ending(std::string_view name) {
  constexpr std::array kEndings = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp",  ".dib",
                                   ".pnm", ".ppm",  ".pgm", ".pbm",  ".tif", ".tiff", ".webp"};
  const std::string lower = lower_case(name);
  return std::any_of(kEndings.begin(), kEndings.end(), [&](const char* ending) { return lower.ends_with(ending); });
}

bool has_image_signature(std::string_view start) { return opener_for(start) != nullptr; }

std::unique_ptr<ImageDecoder> open_image(std::string_view file, Colors colors) {
  if (const auto open = opener_for(file)) return open(file, colors);
  throw UserError("it is {}, not a {} image", describe_non_image(file), kImageFormatNames);
}

Image decode_image(std::string_view file, Colors colors) {
  Image image;
  open_image(file, colors)->decode(image);
  return image;
}

std::string read_image_file(const std::string& path) {
  try {
    return read_file(path, kMaxImageFileBytes);
  } catch (const UserError& error) {
    throw UserError("{}", error.message());  // with no place, so that it can be given that of a list's line
  }
}

Image read_image(const std::string& path, Colors colors) {
  try {
    return decode_image(read_image_file(path), colors);
  } catch (const UserError& error) {
    throw error.within(fmt::format("image '{}'", path));
  }
}

}  // namespace cortado
