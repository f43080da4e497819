#include "image_set_flags.h"

#include "base/limits.h"
#include "base/lower_case.h"
#include "cortado/error.h"

namespace cortado {
namespace {

ImageFormat parse_encoding(const std::string& text) {
  const std::string name = lower_case(text.substr(text.starts_with('.') ? 1 : 0));
  if (name == "png") return ImageFormat::kPng;
  if (name == "jpg" || name == "jpeg") return ImageFormat::kJpeg;
  throw UserError("--encode_type is '{}', but must be png or jpg", text);
}

Extent parse_resize(const Arguments& arguments) {
  const int64_t height = arguments.integer("resize_height", 0, limits::kMaxImageSide);
  const int64_t width = arguments.integer("resize_width", 0, limits::kMaxImageSide);
  if ((height == 0) != (width == 0)) throw UserError("give both --resize_height and --resize_width, or neither");
  if (height * width > limits::kMaxImagePixels) {
    throw UserError("--resize_height times --resize_width is more than {} pixels", limits::kMaxImagePixels);
  }
  return {static_cast<int>(height), static_cast<int>(width)};
}

}  // namespace

std::vector<Flag> with_image_set_flags(std::vector<Flag> own) {
  own.insert(own.end(), {{"backend", "KIND", "lmdb or leveldb", "lmdb"},
                         {"gray", "", "Store one channel instead of three"},
                         {"shuffle", "", "Store the images in a random order, the same for all lists of one length"},
                         {"resize_height", "H", "Resize to this height", "0"},
                         {"resize_width", "W", "Resize to this width", "0"},
                         {"check_size", "", "Refuse images of different sizes"},
                         {"encoded", "", "Store image files instead of their pixels"},
                         {"encode_type", "TYPE", "Store them as png or jpg, whatever they were"}});
  return own;
}

ImageSetOptions image_set_options(const Arguments& arguments) {
  ImageSetOptions options{.root = arguments.positional(0),
                          .list = arguments.positional(1),
                          .database = arguments.positional(2),
                          .kind = parse_database_kind(arguments.text("backend")),
                          .gray = arguments.is_on("gray"),
                          .resize = parse_resize(arguments),
                          .check_size = arguments.is_on("check_size"),
                          .shuffle = arguments.is_on("shuffle"),
                          .encoded = arguments.is_on("encoded") || arguments.has("encode_type")};
  if (arguments.has("encode_type")) options.encoding = parse_encoding(arguments.text("encode_type"));
  return options;
}

}  // namespace cortado
