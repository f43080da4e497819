// jpeglib.h needs FILE, and jerror.h needs jpeglib.h.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "cortado/error.h"
#include "formats/images/codecs.h"
#include "formats/images/orientation.h"

namespace cortado {
namespace {

// Each scan of a progressive file costs a pass over the whole image. Encoders write about ten.
constexpr int kMaxScans = 500;
// Chroma is interpolated from its neighbours, so the columns at the edge of a cropped decode are not exact.
constexpr int kCropMargin = 4;

struct ErrorManager : jpeg_error_mgr {
  bool passed_end = false;  // the file has ended without its end marker, and libjpeg has supplied one
};

// The exception unwinds through libjpeg, which holds nothing that jpeg_destroy does not free.
[[noreturn]] void throw_error(j_common_ptr codec) {
  if (static_cast<ErrorManager*>(codec->err)->passed_end) throw UserError("the JPEG is cut short");
  std::array<char, JMSG_LENGTH_MAX> text{};
  codec->err->format_message(codec, text.data());
  throw UserError("the JPEG is damaged or of an unsupported kind ({})", text.data());
}

// After most warnings libjpeg makes pixels up. Those listed here are quirks of encoders, and lose nothing.
void throw_on_lost_pixels(j_common_ptr codec, int level) {
  const int code = codec->err->msg_code;
  if (code == JWRN_JPEG_EOF) {  // if pixels are missing too, another warning follows
    static_cast<ErrorManager*>(codec->err)->passed_end = true;
    return;
  }
  const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                        code == JWRN_NOT_SEQUENTIAL;
  if (level < 0 && !harmless) throw_error(codec);
}

void limit_scans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > kMaxScans) {
    throw UserError("the JPEG has more than {} scans", kMaxScans);
  }
}

// A jpeg_compress_struct or jpeg_decompress_struct that throws its errors.
template <typename State>
struct Codec : State {
  Codec() : State{} {
    this->err = jpeg_std_error(&errors);
    errors.error_exit = throw_error;
    errors.emit_message = throw_on_lost_pixels;
  }
  ~Codec() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<State*>(this))); }
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;

  ErrorManager errors{};
};

class JpegDecoder final : public ImageDecoder {
 public:
  JpegDecoder(std::string_view file, Colors colors) : ends_properly_(file.ends_with("\xff\xd9")) {
    jpeg_create_decompress(&jpeg_);
    progress_.progress_monitor = limit_scans;
    jpeg_.progress = &progress_;
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    if (colors != Colors::kAsStored) jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&jpeg_, TRUE);
    for (auto* marker = jpeg_.marker_list; marker != nullptr && orientation_ == kUpright; marker = marker->next) {
      orientation_ = exif_orientation({reinterpret_cast<const char*>(marker->data), marker->data_length});
    }

    stored_ = checked_extent(jpeg_.image_height, jpeg_.image_width);
    // Huffman coding spends at least a bit on each block, so a false size is found before memory is set aside for it.
    const size_t blocks = size_t{jpeg_.comp_info[0].width_in_blocks} * jpeg_.comp_info[0].height_in_blocks;
    if (jpeg_.arith_code == FALSE && blocks / 8 > file.size()) throw UserError("the JPEG is cut short");

    info_.format = ImageFormat::kJpeg;
    info_.channels = channels_for(colors, jpeg_.num_components == 1 ? 1 : 3);
    info_.extent = upright_extent(stored_, orientation_);
    info_.is_lossy = true;
  }

  void decode(Image& out) override { decode_part(out, {0, 0, info_.extent.height, info_.extent.width}, {}); }

  Window decode_part(Image& out, const Window& wanted, Extent enough) override {
    int shrink = enough.height > 0 ? 8 : 1;
    while (shrink > 1 && (wanted.height / shrink < enough.height || wanted.width / shrink < enough.width)) shrink /= 2;
    jpeg_.out_color_space = jpeg_.num_components == 4 ? JCS_CMYK : info_.channels == 1 ? JCS_GRAYSCALE : JCS_EXT_BGR;
    jpeg_.scale_num = 1;
    jpeg_.scale_denom = shrink;
    jpeg_start_decompress(&jpeg_);
    const Window part{wanted.top / shrink, wanted.left / shrink, wanted.height / shrink, wanted.width / shrink};

    // Only reading to its end tells whether a file with an odd ending is cut, or just has bytes appended.
    if (orientation_ == kUpright && ends_properly_) return read_window(out, part);
    read_rows(out, static_cast<int>(jpeg_.output_height));
    if (jpeg_.errors.passed_end && !has_every_scan()) throw UserError("the JPEG is cut short");
    turn_upright(out, orientation_);
    return part;
  }

 private:
  // libjpeg notices a cut within a Huffman-coded scan, but not one between scans or within an arithmetic-coded scan.
  bool has_every_scan() const {
    for (int c = 0; c < jpeg_.num_components; ++c) {
      if (jpeg_.comp_info[c].quant_table == nullptr) return false;  // it is set by the component's first scan
      if (jpeg_.coef_bits == nullptr) continue;
      const int* missing_bits = jpeg_.coef_bits[c];
      if (std::any_of(missing_bits, missing_bits + DCTSIZE2, [](int bits) { return bits != 0; })) return false;
    }
    return jpeg_.arith_code == FALSE;
  }

  Window read_window(Image& out, const Window& part) {
    JDIMENSION left = std::max(part.left - kCropMargin, 0);
    JDIMENSION width = std::min<JDIMENSION>(part.left + part.width + kCropMargin, jpeg_.output_width) - left;
    if (width < jpeg_.output_width) jpeg_crop_scanline(&jpeg_, &left, &width);  // moves `left` to a block's edge
    if (part.top > 0) jpeg_skip_scanlines(&jpeg_, part.top);
    read_rows(out, part.height);
    return {0, part.left - static_cast<int>(left), part.height, part.width};
  }

  void read_rows(Image& out, int count) {
    out.reshape(info_.channels, {count, static_cast<int>(jpeg_.output_width)});
    std::vector<uint8_t> inks(jpeg_.out_color_space == JCS_CMYK ? size_t{4} * out.width : 0);
    for (int y = 0; y < count; ++y) {
      JSAMPROW row = inks.empty() ? out.row(y) : inks.data();
      if (jpeg_read_scanlines(&jpeg_, &row, 1) != 1) throw UserError("the JPEG is cut short");
      if (!inks.empty()) convert_inks(inks.data(), out.row(y), out.width);
    }
  }

  // CMYK files store 255 for no ink, as Photoshop does.
  void convert_inks(const uint8_t* from, uint8_t* to, int width) const {
    for (int x = 0; x < width; ++x, from += 4, to += info_.channels) {
      const auto light = [from](int ink) { return from[3] - ((255 - from[ink]) * from[3] >> 8); };
      put_pixel(to, info_.channels, light(2), light(1), light(0));
    }
  }

  Codec<jpeg_decompress_struct> jpeg_;
  jpeg_progress_mgr progress_{};
  Extent stored_;
  int orientation_ = kUpright;
  bool ends_properly_;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_jpeg(std::string_view file, Colors colors) {
  return std::make_unique<JpegDecoder>(file, colors);
}

std::string encode_jpeg(const Image& image, int quality) {
  CORTADO_ASSERT(image.channels == 1 || image.channels == 3);
  if (std::max(image.height, image.width) > JPEG_MAX_DIMENSION) {
    throw UserError("a JPEG cannot be more than {} pixels high or wide", JPEG_MAX_DIMENSION);
  }
  unsigned char* buffer = nullptr;
  unsigned long size = 0;  // NOLINT(google-runtime-int): libjpeg's type
  Codec<jpeg_compress_struct> jpeg;
  jpeg_create_compress(&jpeg);
  jpeg_mem_dest(&jpeg, &buffer, &size);
  jpeg.image_height = image.height;
  jpeg.image_width = image.width;
  jpeg.input_components = image.channels;
  jpeg.in_color_space = image.channels == 1 ? JCS_GRAYSCALE : JCS_EXT_BGR;
  jpeg_set_defaults(&jpeg);
  jpeg_set_quality(&jpeg, quality, TRUE);
  jpeg_start_compress(&jpeg, TRUE);
  for (int y = 0; y < image.height; ++y) {
    auto* row = const_cast<uint8_t*>(image.row(y));
    jpeg_write_scanlines(&jpeg, &row, 1);
  }
  jpeg_finish_compress(&jpeg);
  const std::unique_ptr<unsigned char, decltype(&std::free)> owner(buffer, std::free);
  return {reinterpret_cast<const char*>(buffer), size};
}

}  // namespace cortado
