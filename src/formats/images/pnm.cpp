#include <algorithm>
#include <charconv>

#include "cortado/error.h"
#include "formats/images/codecs.h"

namespace cortado {
namespace {

// PBM, PGM and PPM: "P1" to "P3" in decimal text, "P4" to "P6" in binary.
class PnmDecoder final : public ImageDecoder {
 public:
  PnmDecoder(std::string_view file, Colors colors) : rest_(file.substr(2)), binary_(file[1] >= '4') {
    const int kind = (file[1] - '1') % 3;
    bitmap_ = kind == 0;
    stored_channels_ = kind == 2 ? 3 : 1;
    const int width = decimal(), height = decimal();
    white_ = bitmap_ ? 1 : decimal();
    if (white_ < 1 || white_ > UINT16_MAX) throw UserError("the PNM's greatest value, {}, is not 1 to 65535", white_);
    if (binary_) byte();  // the white space that ends the header

    info_.format = ImageFormat::kPnm;
    info_.channels = channels_for(colors, stored_channels_);
    info_.extent = checked_extent(height, width);
    info_.stored_bits = bitmap_ ? 1 : white_ > UINT8_MAX ? 16 : 8;
    const size_t least_bits = size_t{1} * height * width * stored_channels_ * (binary_ ? info_.stored_bits : 8);
    if (least_bits / 8 > rest_.size()) throw UserError("the PNM is cut short");
  }

  void decode(Image& out) override {
    out.reshape(info_.channels, info_.extent);
    uint8_t* to = out.pixels.data();
    if (binary_ && info_.stored_bits == 8) {
      const auto* from = reinterpret_cast<const uint8_t*>(rest_.data());
      const ptrdiff_t step = stored_channels_, green = step / 3, channels = out.channels;
      for (const uint8_t* end = to + out.pixels.size(); to < end; from += step, to += channels) {
        put_pixel(to, static_cast<int>(channels), from[2 * green], from[green], from[0]);
      }
      return;
    }
    for (int y = 0; y < out.height; ++y) {
      for (int x = 0; x < out.width; ++x, to += out.channels) {
        const int red = bitmap_ ? bit(x) : sample();
        const int green = stored_channels_ == 3 ? sample() : red;
        const int blue = stored_channels_ == 3 ? sample() : red;
        put_pixel(to, out.channels, blue, green, red);
      }
    }
  }

 private:
  Palette decode_numbers(LabelImage& out) override {
    out.reshape(stored_channels_, info_.extent);
    float* to = out.pixels.data();
    for (int y = 0; y < out.height; ++y) {
      for (int x = 0; x < out.width; ++x, to += out.channels) {
        for (int c = out.channels; c-- > 0;) to[c] = static_cast<float>(bitmap_ ? bit(x) / 255 : number());
      }
    }
    return {};
  }

  int byte() {
    if (rest_.empty()) throw UserError("the PNM is cut short");
    const int value = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    return value;
  }

  void skip_space_and_comments() {
    while (true) {
      rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n\v\f"), rest_.size()));
      if (rest_.empty()) throw UserError("the PNM is cut short");
      if (rest_.front() != '#') return;
      rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
    }
  }

  int decimal(size_t most_digits = std::string_view::npos) {
    skip_space_and_comments();
    int value = 0;
    const auto parsed = std::from_chars(rest_.data(), rest_.data() + std::min(most_digits, rest_.size()), value);
    if (parsed.ec != std::errc() || value < 0) throw UserError("the PNM is damaged: a number cannot be read");
    rest_.remove_prefix(parsed.ptr - rest_.data());
    return value;
  }

  // In a bitmap 1 is black, and each binary row starts on a new byte.
  int bit(int x) {
    if (!binary_) return decimal(1) == 0 ? 255 : 0;
    if (x % 8 == 0) packed_bits_ = byte();
    return (packed_bits_ >> (7 - x % 8) & 1) == 0 ? 255 : 0;
  }

  int number() {
    if (!binary_) return std::min(decimal(), white_);
    const int first = byte();
    return info_.stored_bits == 16 ? first << 8 | byte() : first;
  }

  // As in OpenCV, 16 bits lose their low byte, and only text of up to 8 bits is stretched to make white 255.
  int sample() {
    const int value = number();
    return info_.stored_bits == 16 ? value >> 8 : binary_ ? value : value * 255 / white_;
  }

  std::string_view rest_;
  bool binary_;
  bool bitmap_ = false;
  int stored_channels_ = 1;
  int white_ = 1;
  int packed_bits_ = 0;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_pnm(std::string_view file, Colors colors) {
  return std::make_unique<PnmDecoder>(file, colors);
}

}  // namespace cortado
