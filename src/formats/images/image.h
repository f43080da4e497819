#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// JPEG, PNG, BMP and PNM files, with the pixels that OpenCV gives Caffe. Errors say what is wrong with the bytes; the
// caller adds whose they are.
namespace cortado {

struct Extent {
  int height = 0, width = 0;
  bool operator==(const Extent& other) const = default;
};

struct Window {
  int top = 0, left = 0, height = 0, width = 0;
  Extent extent() const { return {height, width}; }
};

// Rows of interleaved bytes: gray, BGR or BGRA.
struct Image {
  int channels = 0, height = 0, width = 0;
  std::vector<uint8_t> pixels;

  // Keeps the memory, so that one Image serves many files.
  void reshape(int new_channels, Extent extent);
  Extent extent() const { return {height, width}; }
  size_t row_bytes() const { return static_cast<size_t>(width) * channels; }
  uint8_t* row(int y) { return pixels.data() + y * row_bytes(); }
  const uint8_t* row(int y) const { return pixels.data() + y * row_bytes(); }
};

// The channels to decode to. kGray and kBgr also turn a JPEG as its EXIF orientation says.
enum class Colors { kAsStored, kGray, kBgr };

enum class ImageFormat { kJpeg, kPng, kBmp, kPnm };

struct ImageInfo {
  ImageFormat format = ImageFormat::kPng;
  int channels = 0;  // as decoded
  Extent extent;     // as decoded
  int stored_bits = 8;
  bool has_palette = false;
};

// One file whose header has been read. It decodes once, and the file's bytes must outlive it.
class ImageDecoder {
 public:
  virtual ~ImageDecoder() = default;
  const ImageInfo& info() const { return info_; }

  virtual void decode(Image& out) = 0;
  // Decodes at least `wanted`, to exactly the pixels of decode(), and returns its place in `out`. Given an extent that
  // is `enough`, a JPEG may instead shrink the window by 2, 4 or 8, but not below that.
  virtual Window decode_part(Image& out, const Window& wanted, Extent /*enough*/) {
    decode(out);
    return wanted;
  }

 protected:
  ImageInfo info_;
};

// Recognises the format by content.
std::unique_ptr<ImageDecoder> open_image(std::string_view file, Colors colors);
Image decode_image(std::string_view file, Colors colors);
std::string read_image_file(const std::string& path);
// This one's errors name the file.
Image read_image(const std::string& path, Colors colors);

// Of a gray or BGR image.
std::string encode_png(const Image& image);
std::string encode_jpeg(const Image& image, int quality = 95);

}  // namespace cortado
