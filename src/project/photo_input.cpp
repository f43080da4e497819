#include "project/photo_input.h"

#include <algorithm>
#include <cmath>

#include "base/input_file.h"
#include "base/limits.h"
#include "project/config_file.h"

namespace cortado {
namespace {

using Json = nlohmann::json;

int to_side(double pixels) {
  if (!(pixels >= 1 && pixels <= limits::kMaxImageSide)) throw UserError("{} is no size for an image", pixels);
  return static_cast<int>(pixels);
}

// The files give them for pixels of 0 to 1.
std::vector<float> in_pixels(const Json& values, double factor = 255) {
  std::vector<float> result;
  for (const Json& value : values) result.push_back(static_cast<float>(value.get<double>() * factor));
  return result;
}

// A shorter side is of no use for a crop that is not square.
void resize_for_crop(PhotoInput& input, double share, bool keeps_aspect) {
  if (!(share > 0 && share <= 1)) throw UserError("crop_pct is {}, but must be above 0 and at most 1", share);
  input.shorter_side = 0;
  input.resize = input.size;
  if (input.size.height != input.size.width) return;
  const int side = to_side(input.size.height / share);
  input.shorter_side = keeps_aspect ? side : 0;
  input.resize = keeps_aspect ? Extent{} : Extent{side, side};
}

PhotoInput from_timm(const Json& config) {
  const Json& size = config.at("input_size");
  PhotoInput input{.channels = size.at(0), .size = {to_side(size.at(1)), to_side(size.at(2))}};
  const std::string mode = config.value("crop_mode", "center"), filter = config.value("interpolation", "bicubic");
  if (mode != "center" && mode != "squash") throw UserError("the crop_mode '{}' is not supported", mode);
  if (filter != "bicubic" && filter != "bilinear") throw UserError("the interpolation '{}' is not supported", filter);
  resize_for_crop(input, config.value("crop_pct", 0.875), mode == "center");
  input.interpolation = filter == "bicubic" ? Interpolation::kBicubic : Interpolation::kBilinear;
  input.mean = in_pixels(config.at("mean"));
  input.std_values = in_pixels(config.at("std"));
  return input;
}

Extent to_extent(const Json& size) {
  return size.is_object() ? Extent{to_side(size.at("height")), to_side(size.at("width"))}
                          : Extent{to_side(size), to_side(size)};
}

PhotoInput from_transformers(const Json& config, Extent own) {
  PhotoInput input{.size = own, .resize = own};
  const Json size = config.value("size", Json(own.height));
  const bool crops = config.value("do_center_crop", false);
  if (config.contains("crop_pct") && !config["crop_pct"].is_null()) {
    resize_for_crop(input, config["crop_pct"], /*keeps_aspect=*/true);
  } else if (size.contains("shortest_edge") || (crops && size.is_number())) {
    const int side = to_side(size.is_number() ? size : size["shortest_edge"]);
    resize_for_crop(input, 1, /*keeps_aspect=*/true);
    if (input.shorter_side > 0) input.shorter_side = std::max(side, own.height);
  } else if (crops) {
    input.resize = to_extent(size);
  }
  // These are Pillow's numbers for its filters.
  const int filter = config.value("resample", 2);
  if (filter != 2 && filter != 3)
    throw UserError("resample is {}, and only 2 (bilinear) and 3 (bicubic) are supported", filter);
  input.interpolation = filter == 3 ? Interpolation::kBicubic : Interpolation::kBilinear;
  const double factor = config.value("do_rescale", true) ? 1 / config.value("rescale_factor", 1.0 / 255) : 1;
  const bool normalizes = config.value("do_normalize", true);
  if (normalizes) input.mean = in_pixels(config.at("image_mean"), factor);
  input.std_values = in_pixels(normalizes ? config.at("image_std") : Json(1), factor);
  return input;
}

}  // namespace

void PhotoInput::set_size(Extent extent) {
  const auto scaled = [](int side, int from, int to) { return static_cast<int>(int64_t{side} * to / from); };
  shorter_side = scaled(shorter_side, size.height, extent.height);
  resize = {scaled(resize.height, size.height, extent.height), scaled(resize.width, size.width, extent.width)};
  size = extent;
  if (extent.height != extent.width) resize_for_crop(*this, 1, /*keeps_aspect=*/false);
}

PhotoInput imagenet_input(Extent size) {
  PhotoInput input{
      .size = size, .mean = in_pixels({0.485, 0.456, 0.406}), .std_values = in_pixels({0.229, 0.224, 0.225})};
  resize_for_crop(input, 0.875, /*keeps_aspect=*/true);
  return input;
}

std::optional<PhotoInput> read_input_config(const std::string& folder, Extent size) {
  std::optional<PhotoInput> input;
  if (const std::string path = folder + "/config.json"; path_exists(path)) {
    with_config(path, [&](const Json& config) {
      if (config.contains("pretrained_cfg")) input = from_timm(config["pretrained_cfg"]);
    });
  }
  if (const std::string path = folder + "/preprocessor_config.json"; !input && path_exists(path)) {
    input = with_config(path, [&](const Json& config) { return from_transformers(config, size); });
  }
  return input;
}

}  // namespace cortado
