#include "deploy/net_input.h"

#include <fmt/ranges.h>

#include "cortado/error.h"
#include "layers/image_layer.h"

namespace cortado {

Extent extent_of(const Shape& shape) { return {static_cast<int>(shape[-2]), static_cast<int>(shape[-1])}; }

Window centre_window(Extent window, Extent image) {
  return {(image.height - window.height) / 2, (image.width - window.width) / 2, window.height, window.width};
}

std::vector<float> Preprocessing::factors() const { return channel_factors(scale, std_values); }

Shape NetInput::raw_shape() const {
  return preprocessing ? shape.with(2, preprocessing->full.height).with(3, preprocessing->full.width) : shape;
}

std::string NetInput::channel_order() const {
  if (!preprocessing) return "";
  return shape[1] == 3 ? (preprocessing->decoding.rgb ? "RGB" : "BGR") : shape[1] == 1 ? "gray" : "";
}

std::string NetInput::describe_decoding() const {
  if (channel_order().empty()) return "";
  const Extent full = preprocessing->full;
  const Transform& decoding = preprocessing->decoding;
  const char* filter = decoding.interpolation == Interpolation::kOpenCv    ? ""
                       : decoding.interpolation == Interpolation::kBicubic ? " (bicubic, antialiased)"
                                                                           : " (bilinear, antialiased)";
  std::string text = preprocessing->turns_upright ? "" : "ignore its EXIF orientation and ";
  if (preprocessing->resizing) return text + preprocessing->resizing->describe();
  if (decoding.shorter_side > 0) {
    text += fmt::format("resize its shorter side to {}{} and ", decoding.shorter_side, filter);
  }
  const bool only_crops = decoding.shorter_side > 0 || (preprocessing->crops && !preprocessing->resizes);
  return text + fmt::format("{} {}x{}{}", only_crops ? "crop its centre to" : "resize it to", full.height, full.width,
                            only_crops ? "" : filter);
}

std::string NetInput::describe_steps() const {
  if (!preprocessing) return "";
  std::string text;
  const auto add = [&](const std::string& step) { text += (text.empty() ? "" : "; ") + step; };
  if (preprocessing->full != extent_of(shape)) add(fmt::format("crop the centre {}x{}", shape[2], shape[3]));
  if (!preprocessing->mean_file.empty()) {
    add("subtract the mean image");
  } else if (!preprocessing->mean.data.empty()) {
    add(fmt::format("subtract {}", fmt::join(preprocessing->mean.data, ", ")));
  }
  if (!preprocessing->std_values.empty()) add(fmt::format("divide by {}", fmt::join(preprocessing->std_values, ", ")));
  if (preprocessing->scale != 1) add(fmt::format("multiply by {}", preprocessing->scale));
  return text;
}

template <typename T>
void preprocess(const Preprocessing& steps, const Pixels<const T>& image, const Pixels<float>& to) {
  static constexpr float kNoMean = 0;
  Pixels<const float> mean{.origin = &kNoMean};
  if (!steps.mean.data.empty()) {
    mean = Pixels<const float>::planar(steps.mean.data.data(), to.channels, extent_of(steps.mean.shape));
    if (mean.extent() != to.extent()) mean.row_step = mean.column_step = 0;
  }
  const Pixels<const T> from = image.part(centre_window(to.extent(), image.extent()));
  const std::vector<float> factors = steps.factors();
  for (int c = 0; c < to.channels; ++c) {
    const float factor = factors[factors.size() == 1 ? 0 : c];
    for (int y = 0; y < to.height; ++y) {
      const T* pixels = &from.at(c, y, 0);
      const float* means = &mean.at(c, y, 0);
      float* row = &to.at(c, y, 0);
      for (int64_t x = 0, width = to.width; x < width; ++x) {
        row[x * to.column_step] =
            (static_cast<float>(pixels[x * from.column_step]) - means[x * mean.column_step]) * factor;
      }
    }
  }
}
template void preprocess(const Preprocessing&, const Pixels<const uint8_t>&, const Pixels<float>&);
template void preprocess(const Preprocessing&, const Pixels<const float>&, const Pixels<float>&);

}  // namespace cortado
