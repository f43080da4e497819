#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include "cortado/error.h"
#include "formats/images/codecs.h"

namespace cortado {
namespace {

enum Compression : uint32_t { kPlain = 0, kRunsOf8Bits = 1, kRunsOf4Bits = 2, kBitFields = 3 };

constexpr size_t kFileHeaderBytes = 14, kOs2HeaderBytes = 12, kWindowsHeaderBytes = 40;
constexpr size_t kMasksAt = kFileHeaderBytes + kWindowsHeaderBytes;

// The top eight bits of a field. A shorter field is padded with zeros, as OpenCV does.
int extract_field(uint32_t pixel, uint32_t mask) {
  return mask == 0 ? 0 : static_cast<int>((pixel & mask) << std::countl_zero(mask) >> 24);
}

class BmpDecoder final : public ImageDecoder {
 public:
  BmpDecoder(std::string_view file, Colors colors) : file_(file), pixels_at_(number(10, 4)) {
    const size_t header_bytes = number(14, 4);
    const bool os2 = header_bytes == kOs2HeaderBytes;
    if (!os2 && header_bytes < kWindowsHeaderBytes) throw UserError("the BMP's header is damaged");
    const int64_t width = static_cast<int32_t>(os2 ? number(18, 2) : number(18, 4));
    const int64_t height = static_cast<int32_t>(os2 ? number(20, 2) : number(22, 4));
    top_down_ = height < 0;
    bits_ = number(os2 ? 24 : 28, 2);
    compression_ = os2 ? kPlain : number(30, 4);
    check_kind();

    info_.format = ImageFormat::kBmp;
    info_.extent = checked_extent(std::abs(height), width);
    info_.has_palette = bits_ <= 8;
    if (info_.has_palette) info_.stored_bits = static_cast<int>(bits_);
    check_length();
    if (info_.has_palette) {
      read_palette(kFileHeaderBytes + header_bytes, os2 ? 0 : number(46, 4), os2 ? 3 : 4);
    } else if (compression_ == kBitFields) {
      masks_ = {number(kMasksAt + 8, 4), number(kMasksAt + 4, 4), number(kMasksAt, 4),
                header_bytes >= kWindowsHeaderBytes + 16 ? number(kMasksAt + 12, 4) : 0};
    } else if (bits_ == 16) {
      masks_ = {0x1f, 0x3e0, 0x7c00, 0};
    }
    const bool gray = info_.has_palette && std::all_of(palette_.begin(), palette_.end(), is_gray);
    info_.channels = channels_for(colors, gray ? 1 : bits_ == 32 && compression_ == kBitFields ? 4 : 3);
  }

  void decode(Image& out) override {
    out.reshape(info_.channels, info_.extent);
    if (has_runs()) return decode_runs(out);
    for (int y = 0; y < out.height; ++y) {
      const size_t row_at = pixels_at_ + y * row_bytes();
      for (int x = 0; x < out.width; ++x) {
        put(out, y, x,
            info_.has_palette ? palette_[packed_index(row_at, x)] : number(row_at + x * bits_ / 8, bits_ / 8));
      }
    }
  }

 private:
  Palette decode_numbers(LabelImage& out) override {
    if (!info_.has_palette) return ImageDecoder::decode_numbers(out);
    // With a palette in which each index is its own gray level, the pixels are the indices.
    Palette palette(palette_.begin(), palette_.end());
    for (uint32_t i = 0; i < palette_.size(); ++i) palette_[i] = i * 0x10101;
    info_.channels = 1;
    Image indices;
    decode(indices);
    out.reshape(1, indices.extent());
    std::copy(indices.pixels.begin(), indices.pixels.end(), out.pixels.begin());
    return palette;
  }

  uint32_t number(size_t at, size_t bytes) const {
    if (at + bytes > file_.size()) throw UserError("the BMP is cut short");
    uint32_t value = 0;
    for (size_t i = bytes; i-- > 0;) value = value << 8 | static_cast<uint8_t>(file_[at + i]);
    return value;
  }

  bool has_runs() const { return compression_ == kRunsOf8Bits || compression_ == kRunsOf4Bits; }
  size_t row_bytes() const { return (info_.extent.width * bits_ + 31) / 32 * 4; }

  void check_kind() const {
    const bool known = (compression_ == kPlain && (bits_ == 1 || bits_ == 4 || bits_ == 8 || bits_ == 24)) ||
                       ((compression_ == kPlain || compression_ == kBitFields) && (bits_ == 16 || bits_ == 32)) ||
                       (compression_ == kRunsOf8Bits && bits_ == 8) || (compression_ == kRunsOf4Bits && bits_ == 4);
    if (!known) throw UserError("BMPs with {} bits a pixel and compression {} are not supported", bits_, compression_);
  }

  // A false size is found before memory is set aside for it. The longest run is 255 pixels in two bytes.
  void check_length() const {
    const size_t least = (has_runs() ? info_.extent.width / 128 : row_bytes()) * info_.extent.height;
    if (pixels_at_ + least > file_.size()) throw UserError("the BMP is cut short");
  }

  void read_palette(size_t at, size_t count, size_t entry_bytes) {
    if (count == 0) count = size_t{1} << bits_;
    if (count > palette_.size()) throw UserError("the BMP's palette is damaged");
    for (size_t i = 0; i < count; ++i) palette_[i] = number(at + i * entry_bytes, 3);
  }

  // Index i of those packed, high bits first, from byte `at` on.
  uint32_t packed_index(size_t at, size_t i) const {
    return number(at + i * bits_ / 8, 1) >> (8 - bits_ - i * bits_ % 8) & ((1U << bits_) - 1);
  }

  void put(Image& out, int y, int x, uint32_t pixel) const {
    if (y >= out.height || x >= out.width) throw UserError("the BMP is damaged: a run leaves the image");
    uint8_t* to = out.row(top_down_ ? y : out.height - 1 - y) + static_cast<ptrdiff_t>(x) * out.channels;
    put_pixel(to, out.channels, extract_field(pixel, masks_[0]), extract_field(pixel, masks_[1]),
              extract_field(pixel, masks_[2]));
    if (out.channels == 4) to[3] = masks_[3] == 0 ? 255 : extract_field(pixel, masks_[3]);
  }

  void decode_runs(Image& out) const {
    enum Escape : uint32_t { kEndOfRow = 0, kEndOfImage = 1, kJump = 2 };
    for (int y = 0; y < out.height; ++y) {
      for (int x = 0; x < out.width; ++x) put(out, y, x, palette_[0]);  // for pixels that are jumped over
    }
    int x = 0, y = 0;
    const auto emit = [&](uint32_t index) {
      if (static_cast<size_t>(x) < row_bytes() * 8 / bits_ && x >= out.width) {
        ++x;  // some writers encode a row's padding too
      } else {
        put(out, y, x++, palette_[index]);
      }
    };
    for (size_t at = pixels_at_; y < out.height;) {
      const size_t repeats = number(at, 1), code = number(at + 1, 1);
      at += 2;
      if (repeats > 0) {
        for (size_t i = 0; i < repeats; ++i) emit(packed_index(at - 1, i % (8 / bits_)));
      } else if (code == kEndOfImage) {
        return;
      } else if (code == kEndOfRow) {
        x = 0;
        ++y;
      } else if (code == kJump) {
        x = std::min(x + static_cast<int>(number(at, 1)), out.width);
        y += static_cast<int>(number(at + 1, 1));
        at += 2;
      } else {
        for (size_t i = 0; i < code; ++i) emit(packed_index(at, i));
        at += (code * bits_ + 15) / 16 * 2;
      }
    }
  }

  std::string_view file_;
  size_t pixels_at_;
  size_t bits_ = 0;
  uint32_t compression_ = kPlain;
  bool top_down_ = false;
  std::array<uint32_t, 4> masks_ = {0xff, 0xff00, 0xff0000, 0};  // blue, green, red, alpha
  std::array<uint32_t, 256> palette_{};
};

}  // namespace

std::unique_ptr<ImageDecoder> open_bmp(std::string_view file, Colors colors) {
  return std::make_unique<BmpDecoder>(file, colors);
}

}  // namespace cortado
