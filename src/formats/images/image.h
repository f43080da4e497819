#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

// JPEG, PNG, BMP, PNM, TIFF and WebP files, with the pixels that OpenCV gives Caffe. Errors say what is wrong with the
// bytes; the caller adds whose they are.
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

// The class of each pixel, in one channel. Only while it is decoded may it have three, in the order of an Image.
struct LabelImage {
  int channels = 0, height = 0, width = 0;
  std::vector<float> pixels;

  void reshape(int new_channels, Extent extent);
  Extent extent() const { return {height, width}; }
};

// Colours as 0xRRGGBB.
using Palette = std::vector<uint32_t>;

// The channels to decode to. kGray and kBgr also turn an image as its EXIF orientation says; a TIFF is always turned.
enum class Colors { kAsStored, kGray, kBgr };

enum class ImageFormat { kJpeg, kPng, kBmp, kPnm, kTiff, kWebp };

struct ImageInfo {
  ImageFormat format = ImageFormat::kPng;
  int channels = 0;     // as decoded
  Extent extent;        // as decoded
  int stored_bits = 8;  // of one channel, or of a palette's index
  bool has_palette = false;
  bool is_lossy = false;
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

  // Reads the file as a label image: stored numbers of any depth, unscaled, or the indices of a colour palette.
  // Refuses an image in colour, unless its three channels are equal.
  void decode_labels(LabelImage& out);

 protected:
  // Gives the upright image's numbers as they are stored, in one channel or three. If they are indices, it returns
  // their palette. By default they are the bytes of decode().
  virtual Palette decode_numbers(LabelImage& out);

  ImageInfo info_;
};

// For messages: "it is a GIF, not a {} image".
constexpr std::string_view kImageFormatNames = "JPEG, PNG, BMP, PNM, TIFF or WebP";
// Whether a file's name ends as one of these formats' does, in any case.
bool has_image_ending(std::string_view name);
// Whether a file is of one of these formats, by its first kImageSignatureBytes bytes.
constexpr int kImageSignatureBytes = 12;
bool has_image_signature(std::string_view start);

// Recognises the format by content.
std::unique_ptr<ImageDecoder> open_image(std::string_view file, Colors colors);
Image decode_image(std::string_view file, Colors colors);
std::string read_image_file(const std::string& path);
// This one's errors name the file.
Image read_image(const std::string& path, Colors colors);

// Of a gray or BGR image.
std::string encode_png(const Image& image);
std::string encode_jpeg(const Image& image, int quality = 95);
// A gray PNG of 8 or 16 bits, which must be enough for the classes.
std::string encode_label_png(const LabelImage& labels, int bits);

}  // namespace cortado
