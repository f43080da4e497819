#include "base/limits.h"
#include "base/lower_case.h"
#include "command.h"
#include "cortado/error.h"
#include "data/converters.h"
#include "progress_bar.h"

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

void run(const Arguments& arguments) {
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
  ProgressBar progress;
  convert_imageset(options, std::ref(progress));
}

const RegisterCommand kConvertImageset({
    .name = "convert_imageset",
    .summary = "Make a database from a list of images and their labels",
    .usage = "[FLAGS] ROOT/ LIST DB",
    .details = "Each line of LIST is an image's name under ROOT, a space, and the number of its class.\n"
               "DB must not exist. An image that cannot be read stops the conversion.",
    .flags = {{"backend", "KIND", "lmdb or leveldb", "lmdb"},
              {"gray", "", "Store one channel instead of three"},
              {"shuffle", "", "Store the images in a random order, the same for all lists of one length"},
              {"resize_height", "H", "Resize to this height", "0"},
              {"resize_width", "W", "Resize to this width", "0"},
              {"check_size", "", "Refuse images of different sizes"},
              {"encoded", "", "Store image files instead of their pixels"},
              {"encode_type", "TYPE", "Store them as png or jpg, whatever they were"}},
    .least_positional = 3,
    .most_positional = 3,
    .run = run,
});

}  // namespace
}  // namespace cortado
