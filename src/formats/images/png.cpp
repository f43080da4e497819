#include <png.h>

#include <cstring>

#include "cortado/error.h"
#include "formats/images/codecs.h"
#include "formats/images/orientation.h"

namespace cortado {
namespace {

constexpr size_t kBestDeflateRatio = 1032;

// The exception unwinds through libpng, in place of its longjmp.
[[noreturn]] void throw_error(png_structp /*png*/, png_const_charp text) {
  throw UserError("the PNG is damaged ({})", text);
}

// Warnings are about chunks that hold no pixels.
void ignore_warning(png_structp /*png*/, png_const_charp /*text*/) {}

void take_bytes(png_structp png, png_bytep to, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) throw UserError("the PNG is cut short");
  std::memcpy(to, rest.data(), count);
  rest.remove_prefix(count);
}

void append_bytes(png_structp png, png_bytep from, size_t count) {
  static_cast<std::string*>(png_get_io_ptr(png))->append(reinterpret_cast<const char*>(from), count);
}

// libpng would report an eXIf chunk that follows the pixels only after them, but it decides the image's size.
std::string_view exif_chunk(std::string_view file) {
  constexpr size_t kSignatureBytes = 8, kFrameBytes = 12;  // a length, a name and a checksum
  for (size_t at = kSignatureBytes; at + kFrameBytes <= file.size() && file.substr(at + 4, 4) != "IEND";) {
    const size_t length = number_at(file, at, 4, /*big_endian=*/true);
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, length);
    at += kFrameBytes + length;
  }
  return {};
}

struct PngReader {
  PngReader() = default;
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png, &header, nullptr); }

  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, throw_error, ignore_warning);
  png_infop header = png_create_info_struct(png);
};

struct PngWriter {
  PngWriter() = default;
  PngWriter(const PngWriter&) = delete;
  PngWriter& operator=(const PngWriter&) = delete;
  ~PngWriter() { png_destroy_write_struct(&png, &header); }

  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, throw_error, ignore_warning);
  png_infop header = png_create_info_struct(png);
};

class PngDecoder final : public ImageDecoder, private PngReader {
 public:
  PngDecoder(std::string_view file, Colors colors) : rest_(file) {
    if (header == nullptr) throw std::bad_alloc();
    png_set_read_fn(png, &rest_, take_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // checked_extent has the better message
    // Text can unpack to any size, and does not change the pixels.
    constexpr png_byte kUnreadChunks[] = "zTXt\0iTXt\0tEXt\0sPLT";
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, kUnreadChunks, 4);
    png_read_info(png, header);

    const int type = png_get_color_type(png, header);
    stored_color_ = (type & PNG_COLOR_MASK_COLOR) != 0;
    const bool alpha =
        (type & PNG_COLOR_MASK_ALPHA) != 0 || (stored_color_ && png_get_valid(png, header, PNG_INFO_tRNS) != 0);
    info_.format = ImageFormat::kPng;
    info_.channels = channels_for(colors, alpha ? 4 : stored_color_ ? 3 : 1);
    stored_ = checked_extent(png_get_image_height(png, header), png_get_image_width(png, header));
    if (colors != Colors::kAsStored) orientation_ = exif_orientation(exif_chunk(file));
    info_.extent = upright_extent(stored_, orientation_);
    info_.stored_bits = png_get_bit_depth(png, header);
    info_.has_palette = type == PNG_COLOR_TYPE_PALETTE;
    // A false size is found before memory is set aside for it.
    if (png_get_rowbytes(png, header) * stored_.height / kBestDeflateRatio > file.size()) {
      throw UserError("the PNG is cut short");
    }
  }

  void decode(Image& out) override {
    png_set_strip_16(png);
    png_set_expand(png);
    if (info_.channels != 4) png_set_strip_alpha(png);
    if (info_.channels == 1 && stored_color_) png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
    if (info_.channels != 1) stored_color_ ? png_set_bgr(png) : png_set_gray_to_rgb(png);
    read_upright(out, info_.channels);
  }

 private:
  Palette decode_numbers(LabelImage& out) override {
    png_set_packing(png);
    if (!info_.has_palette) png_set_strip_alpha(png);
    png_set_bgr(png);
    const int channels = stored_color_ && !info_.has_palette ? 3 : 1;
    const bool wide = info_.stored_bits == 16;
    Image bytes;
    read_upright(bytes, wide ? 2 * channels : channels);
    out.reshape(channels, bytes.extent());
    const uint8_t* from = bytes.pixels.data();
    for (size_t i = 0; i < out.pixels.size(); ++i) {
      out.pixels[i] = static_cast<float>(wide ? from[2 * i] << 8 | from[2 * i + 1] : from[i]);
    }

    png_colorp colors = nullptr;
    int count = 0;
    if (info_.has_palette) png_get_PLTE(png, header, &colors, &count);
    Palette palette(count);
    for (int i = 0; i < count; ++i) palette[i] = colors[i].red << 16 | colors[i].green << 8 | colors[i].blue;
    return palette;
  }

  void read_upright(Image& out, int pixel_bytes) {
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, header);

    out.reshape(pixel_bytes, stored_);
    CORTADO_ASSERT(png_get_rowbytes(png, header) == out.row_bytes());
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < out.height; ++y) png_read_row(png, out.row(y), nullptr);
    }
    png_read_end(png, nullptr);
    turn_upright(out, orientation_);
  }

  std::string_view rest_;
  Extent stored_;
  int orientation_ = kUpright;
  bool stored_color_ = false;
};

// Two channels are the high and the low byte of 16-bit gray.
std::string write_png(const Image& image) {
  std::string file;
  const PngWriter writer;
  if (writer.header == nullptr) throw std::bad_alloc();
  png_set_write_fn(writer.png, &file, append_bytes, [](png_structp /*png*/) {});
  png_set_IHDR(writer.png, writer.header, image.width, image.height, image.channels == 2 ? 16 : 8,
               image.channels == 3 ? PNG_COLOR_TYPE_RGB : PNG_COLOR_TYPE_GRAY, PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  // These files are decoded in every epoch, so they get the filter that is quickest to undo.
  png_set_filter(writer.png, PNG_FILTER_TYPE_BASE, PNG_FILTER_SUB);
  png_set_compression_level(writer.png, 3);
  png_write_info(writer.png, writer.header);
  png_set_bgr(writer.png);
  for (int y = 0; y < image.height; ++y) png_write_row(writer.png, image.row(y));
  png_write_end(writer.png, nullptr);
  return file;
}

}  // namespace

std::unique_ptr<ImageDecoder> open_png(std::string_view file, Colors colors) {
  return std::make_unique<PngDecoder>(file, colors);
}

std::string encode_png(const Image& image) {
  CORTADO_ASSERT(image.channels == 1 || image.channels == 3);
  return write_png(image);
}

std::string encode_label_png(const LabelImage& labels, int bits) {
  Image bytes;
  bytes.reshape(bits / 8, labels.extent());
  uint8_t* to = bytes.pixels.data();
  for (const float label : labels.pixels) {
    if (bits == 16) *to++ = static_cast<uint8_t>(static_cast<int>(label) >> 8);
    *to++ = static_cast<uint8_t>(static_cast<int>(label));
  }
  return write_png(bytes);
}

}  // namespace cortado
