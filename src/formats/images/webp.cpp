#include <webp/decode.h>

#include "cortado/error.h"
#include "formats/images/codecs.h"
#include "formats/images/orientation.h"

namespace cortado {
namespace {

constexpr size_t kRiffHeaderBytes = 12, kChunkHeaderBytes = 8;

// A chunk is a name, a length and that many bytes, padded to an even number.
std::string_view exif_chunk(std::string_view file) {
  for (size_t at = kRiffHeaderBytes; at + kChunkHeaderBytes <= file.size();) {
    const size_t length = number_at(file, at + 4, 4, /*big_endian=*/false);
    if (file.substr(at, 4) == "EXIF") return file.substr(at + kChunkHeaderBytes, length);
    at += kChunkHeaderBytes + length + length % 2;
  }
  return {};
}

void check(VP8StatusCode status) {
  // libwebp 1.6 says this of some damaged files too.
  if (status == VP8_STATUS_OUT_OF_MEMORY) throw UserError("the WebP is damaged, or there is no memory to decode it");
  if (status == VP8_STATUS_NOT_ENOUGH_DATA) throw UserError("the WebP is cut short");
  if (status != VP8_STATUS_OK) throw UserError("the WebP is damaged");
}

// OpenCV makes a WebP gray after decoding it, with BT.601's weights in 15 bits.
void make_gray(Image& image) {
  const uint8_t* from = image.pixels.data();
  for (size_t i = 0; i < image.pixels.size() / 3; ++i, from += 3) {
    image.pixels[i] = static_cast<uint8_t>((3735 * from[0] + 19235 * from[1] + 9798 * from[2] + (1 << 14)) >> 15);
  }
  image.reshape(1, image.extent());
}

class WebpDecoder final : public ImageDecoder {
 public:
  WebpDecoder(std::string_view file, Colors colors) : file_(file) {
    if (number_at(file, 4, 4, /*big_endian=*/false) + kChunkHeaderBytes > file.size()) {
      throw UserError("the WebP is cut short");
    }
    WebPBitstreamFeatures features{};
    check(WebPGetFeatures(bytes(), file.size(), &features));
    if (features.has_animation != 0) throw UserError("the WebP is an animation, not one image");
    if (colors != Colors::kAsStored) orientation_ = exif_orientation(exif_chunk(file));
    stored_ = checked_extent(features.height, features.width);

    constexpr int kLossless = 2;
    info_.format = ImageFormat::kWebp;
    info_.channels = channels_for(colors, features.has_alpha != 0 ? 4 : 3);
    info_.extent = upright_extent(stored_, orientation_);
    info_.is_lossy = features.format != kLossless;
  }

  void decode(Image& out) override {
    out.reshape(info_.channels == 4 ? 4 : 3, stored_);
    WebPDecoderConfig config;
    CORTADO_ASSERT(WebPInitDecoderConfig(&config) != 0);
    config.output.colorspace = out.channels == 4 ? MODE_BGRA : MODE_BGR;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = {out.pixels.data(), static_cast<int>(out.row_bytes()), out.pixels.size()};
    check(WebPDecode(bytes(), file_.size(), &config));
    if (info_.channels == 1) make_gray(out);
    turn_upright(out, orientation_);
  }

 private:
  const uint8_t* bytes() const { return reinterpret_cast<const uint8_t*>(file_.data()); }

  std::string_view file_;
  Extent stored_;
  int orientation_ = kUpright;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_webp(std::string_view file, Colors colors) {
  return std::make_unique<WebpDecoder>(file, colors);
}

}  // namespace cortado
