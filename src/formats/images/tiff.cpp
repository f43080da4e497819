// The first page of a TIFF. Pixels come from libtiff's conversion to RGBA, which is the one that OpenCV uses.
#include <tiffio.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <string>

#include "base/limits.h"
#include "cortado/error.h"
#include "formats/images/codecs.h"
#include "formats/images/orientation.h"

namespace cortado {
namespace {

// libtiff's handlers are global before its release 4.5, so each thread keeps the first complaint of its own calls.
thread_local std::string complaint;

void keep_error(const char* /*module*/, const char* format, va_list arguments) {
  std::array<char, 256> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);  // NOLINT(clang-diagnostic-format-nonliteral)
  if (complaint.empty()) complaint = text.data();
}

// Most warnings are about tags. After those of the JPEG and fax decoders, pixels are made up.
void keep_warning_of_lost_pixels(const char* module, const char* format, va_list arguments) {
  const std::string_view name = module != nullptr ? module : "";
  if (name == "JPEGLib" || name.starts_with("Fax")) keep_error(module, format, arguments);
}

[[noreturn]] void refuse_damage() {
  throw UserError("the TIFF is cut short, damaged or of an unsupported kind ({})", complaint);
}

// What libtiff reads from.
struct MemoryFile {
  std::string_view bytes;
  uint64_t position = 0;

  static MemoryFile& of(thandle_t handle) { return *static_cast<MemoryFile*>(handle); }
  static tmsize_t read(thandle_t handle, void* to, tmsize_t count) {
    MemoryFile& file = of(handle);
    if (file.position > file.bytes.size()) return 0;
    const size_t copied = file.bytes.copy(static_cast<char*>(to), count, file.position);
    file.position += copied;
    return static_cast<tmsize_t>(copied);
  }
  static toff_t seek(thandle_t handle, toff_t offset, int whence) {
    MemoryFile& file = of(handle);
    return file.position = offset + (whence == SEEK_CUR ? file.position : whence == SEEK_END ? file.bytes.size() : 0);
  }
  static int map(thandle_t handle, void** start, toff_t* size) {
    *start = const_cast<char*>(of(handle).bytes.data());
    *size = of(handle).bytes.size();
    return 1;
  }

  TIFF* open() {
    [[maybe_unused]] static const bool handlers_set =
        (TIFFSetErrorHandler(keep_error), TIFFSetWarningHandler(keep_warning_of_lost_pixels), true);
    complaint.clear();
    return TIFFClientOpen(
        "image", "r", this, read, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; }, seek,
        [](thandle_t) { return 0; }, [](thandle_t handle) { return toff_t{of(handle).bytes.size()}; }, map,
        [](thandle_t, void*, toff_t) {});
  }
};

template <typename T>
float value_at(const uint8_t* row, size_t index) {
  T value;
  std::memcpy(&value, row + index * sizeof(T), sizeof(T));
  return static_cast<float>(value);
}

template <int kBits>
float packed_value_at(const uint8_t* row, size_t index) {
  return static_cast<float>(row[index * kBits / 8] >> (8 - kBits - index * kBits % 8) & ((1 << kBits) - 1));
}

using ValueReader = float (*)(const uint8_t* row, size_t index);

ValueReader value_reader(int format, int bits) {
  const bool is_float = format == SAMPLEFORMAT_IEEEFP, is_signed = format == SAMPLEFORMAT_INT;
  if (is_float && bits == 32) return value_at<float>;
  if (is_float && bits == 64) return value_at<double>;
  if (is_signed || format == SAMPLEFORMAT_UINT) {
    if (bits == 1) return packed_value_at<1>;
    if (bits == 2) return packed_value_at<2>;
    if (bits == 4) return packed_value_at<4>;
    if (bits == 8) return is_signed ? value_at<int8_t> : value_at<uint8_t>;
    if (bits == 16) return is_signed ? value_at<int16_t> : value_at<uint16_t>;
    if (bits == 32) return is_signed ? value_at<int32_t> : value_at<uint32_t>;
    if (bits == 64) return is_signed ? value_at<int64_t> : value_at<uint64_t>;
  }
  throw UserError("the TIFF's values of {} bits are of an unsupported kind", bits);
}

class TiffDecoder final : public ImageDecoder {
 public:
  TiffDecoder(std::string_view file, Colors colors) : file_{file}, tiff_(file_.open(), TIFFClose) {
    if (tiff_ == nullptr) refuse_damage();
    stored_ = checked_extent(tag<uint32_t>(TIFFTAG_IMAGELENGTH), tag<uint32_t>(TIFFTAG_IMAGEWIDTH));
    samples_ = tag<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
    photometric_ = tag<uint16_t>(TIFFTAG_PHOTOMETRIC, samples_ < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB);
    orientation_ = tag<uint16_t>(TIFFTAG_ORIENTATION);
    if (samples_ > (is_gray_image() ? 2 : 4)) {
      throw UserError("the TIFF has {} bands, and is neither a gray nor a colour image", samples_)
          .hint("store such data in an HDF5 file, or as Datums with that many channels");
    }
    info_.format = ImageFormat::kTiff;
    info_.channels = channels_for(colors, is_gray_image() ? 1 : samples_ == 4 ? 4 : 3);
    info_.extent = upright_extent(stored_, orientation_);
    info_.stored_bits = tag<uint16_t>(TIFFTAG_BITSPERSAMPLE);
    info_.has_palette = photometric_ == PHOTOMETRIC_PALETTE;
    const int compression = tag<uint16_t>(TIFFTAG_COMPRESSION);
    info_.is_lossy = compression == COMPRESSION_JPEG || compression == COMPRESSION_OJPEG;
    check_sizes(compression);
  }

  void decode(Image& out) override {
    if (info_.stored_bits > 16 || tag<uint16_t>(TIFFTAG_SAMPLEFORMAT) == SAMPLEFORMAT_IEEEFP) {
      throw UserError("the TIFF holds {}-bit values that are not pixels of 8 or 16 bits", info_.stored_bits)
          .hint("save it with 8 bits a channel, or store the values in an HDF5 file");
    }
    // It is left uninitialised, so that a damaged file is refused before these pages are touched.
    const std::unique_ptr<uint32_t[]> rgba(new uint32_t[size_t{1} * stored_.height * stored_.width]);
    complaint.clear();
    // Asking for the file's own orientation gives the rows as they are stored.
    const int done = TIFFReadRGBAImageOriented(tiff_.get(), stored_.width, stored_.height, rgba.get(), orientation_,
                                               /*stopOnError=*/1);
    if (done == 0 || !complaint.empty()) refuse_damage();
    out.reshape(info_.channels, stored_);
    uint8_t* to = out.pixels.data();
    for (size_t i = 0; i < out.pixels.size() / out.channels; ++i, to += out.channels) {
      const auto byte = [&](int channel) { return static_cast<uint8_t>(rgba[i] >> 8 * channel); };
      put_pixel(to, out.channels, byte(2), byte(1), byte(0));
      if (out.channels == 4) to[3] = byte(3);
    }
    turn_upright(out, orientation_);
  }

 private:
  // The file's value, or else the format's default, or else `fallback`.
  template <typename T>
  T tag(uint32_t name, T fallback = 0) const {
    TIFFGetFieldDefaulted(tiff_.get(), name, &fallback);
    return fallback;
  }

  bool is_gray_image() const {
    return photometric_ == PHOTOMETRIC_MINISBLACK || photometric_ == PHOTOMETRIC_MINISWHITE;
  }
  bool is_tiled() const { return TIFFIsTiled(tiff_.get()) != 0; }
  // A block is a tile or a strip.
  uint64_t block_bytes() const { return is_tiled() ? TIFFTileSize64(tiff_.get()) : TIFFStripSize64(tiff_.get()); }

  // A false size is found before memory is set aside for it.
  void check_sizes(int compression) const {
    if (block_bytes() == 0) refuse_damage();
    if (block_bytes() > uint64_t{limits::kMaxImagePixels} * 4)
      throw UserError("the TIFF's tiles or strips are too large");
    const uint64_t size = file_.bytes.size();
    if (compression == COMPRESSION_NONE && block_bytes() > size) throw UserError("the TIFF is cut short");
    const uint32_t blocks = is_tiled() ? TIFFNumberOfTiles(tiff_.get()) : TIFFNumberOfStrips(tiff_.get());
    for (uint32_t i = 0; i < blocks; ++i) {
      const uint64_t offset = TIFFGetStrileOffset(tiff_.get(), i), count = TIFFGetStrileByteCount(tiff_.get(), i);
      if (count == 0 || offset > size || count > size - offset) throw UserError("the TIFF is cut short");
    }
  }

  Palette decode_numbers(LabelImage& out) override {
    const bool is_rgb = photometric_ == PHOTOMETRIC_RGB && samples_ >= 3;
    if (!is_gray_image() && !info_.has_palette && !is_rgb) return ImageDecoder::decode_numbers(out);
    out.reshape(is_rgb ? 3 : 1, stored_);
    for (int sample = 0; sample < out.channels; ++sample) read_sample(sample, out);
    turn_upright(out, orientation_);
    return info_.has_palette ? palette() : Palette();
  }

  void read_sample(int sample, LabelImage& out) const {
    TIFF* const tiff = tiff_.get();
    const ValueReader value_in = value_reader(tag<uint16_t>(TIFFTAG_SAMPLEFORMAT), info_.stored_bits);
    const bool planar = tag<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
    const int64_t rows = tag<uint32_t>(is_tiled() ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP);
    const int64_t columns = is_tiled() ? tag<uint32_t>(TIFFTAG_TILEWIDTH) : stored_.width;
    const size_t row_bytes = is_tiled() ? TIFFTileRowSize64(tiff) : TIFFScanlineSize64(tiff);
    const auto plane = static_cast<uint16_t>(planar ? sample : 0);
    std::vector<uint8_t> block(block_bytes());
    complaint.clear();
    for (int64_t top = 0; top < stored_.height; top += rows) {
      for (int64_t left = 0; left < stored_.width; left += columns) {
        const int64_t height = std::min(rows, stored_.height - top), width = std::min(columns, stored_.width - left);
        const tmsize_t got = is_tiled()
                                 ? TIFFReadTile(tiff, block.data(), left, top, 0, plane)
                                 : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, top, plane), block.data(), -1);
        if (got < static_cast<tmsize_t>(height * row_bytes) || !complaint.empty()) refuse_damage();
        for (int64_t y = 0; y < height; ++y) {
          float* to = &out.pixels[((top + y) * stored_.width + left) * out.channels + out.channels - 1 - sample];
          for (int64_t x = 0; x < width; ++x) {
            to[x * out.channels] = value_in(&block[y * row_bytes], planar ? x : x * samples_ + sample);
          }
        }
      }
    }
  }

  Palette palette() const {
    const uint16_t *red = nullptr, *green = nullptr, *blue = nullptr;
    if (info_.stored_bits > 8 || tag<uint16_t>(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT ||
        TIFFGetField(tiff_.get(), TIFFTAG_COLORMAP, &red, &green, &blue) == 0) {
      return {};
    }
    Palette colors(size_t{1} << info_.stored_bits);
    for (size_t i = 0; i < colors.size(); ++i) colors[i] = (red[i] >> 8 << 16) | (green[i] >> 8 << 8) | (blue[i] >> 8);
    return colors;
  }

  MemoryFile file_;
  std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff_;
  Extent stored_;
  int samples_ = 1, photometric_ = 0, orientation_ = kUpright;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_tiff(std::string_view file, Colors colors) {
  return std::make_unique<TiffDecoder>(file, colors);
}

}  // namespace cortado
