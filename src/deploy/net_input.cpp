#include "deploy/net_input.h"

#include "cortado/error.h"

namespace cortado {

Extent extent_of(const Shape& shape) { return {static_cast<int>(shape[-2]), static_cast<int>(shape[-1])}; }

Window centre_window(Extent window, Extent image) {
  return {(image.height - window.height) / 2, (image.width - window.width) / 2, window.height, window.width};
}

Shape NetInput::raw_shape() const {
  return preprocessing ? shape.with(2, preprocessing->full.height).with(3, preprocessing->full.width) : shape;
}

std::string NetInput::channel_order() const {
  if (!preprocessing) return "";
  return shape[1] == 3 ? "BGR" : shape[1] == 1 ? "gray" : "";
}

std::string NetInput::describe_decoding() const {
  if (channel_order().empty()) return "";
  const Extent full = preprocessing->full;
  return fmt::format("{}{} {}x{}", preprocessing->turns_upright ? "" : "ignore its EXIF orientation and ",
                     preprocessing->crops && !preprocessing->resizes ? "crop its centre to" : "resize it to",
                     full.height, full.width);
}

std::string NetInput::describe_steps() const {
  if (!preprocessing) return "";
  std::string text;
  const auto add = [&](const std::string& step) { text += (text.empty() ? "" : "; ") + step; };
  if (preprocessing->full != extent_of(shape)) add(fmt::format("crop the centre {}x{}", shape[2], shape[3]));
  if (!preprocessing->mean_file.empty()) {
    add("subtract the mean image");
  } else if (!preprocessing->mean.data.empty()) {
    std::string values;
    for (const float value : preprocessing->mean.data) values += fmt::format("{}{}", values.empty() ? "" : ", ", value);
    add("subtract " + values);
  }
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
  for (int c = 0; c < to.channels; ++c) {
    for (int y = 0; y < to.height; ++y) {
      for (int x = 0; x < to.width; ++x) {
        to.at(c, y, x) = (static_cast<float>(from.at(c, y, x)) - mean.at(c, y, x)) * steps.scale;
      }
    }
  }
}
template void preprocess(const Preprocessing&, const Pixels<const uint8_t>&, const Pixels<float>&);
template void preprocess(const Preprocessing&, const Pixels<const float>&, const Pixels<float>&);

}  // namespace cortado
