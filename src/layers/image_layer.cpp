#include "layers/image_layer.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "layers/box_fields.h"

namespace cortado {
namespace {

// Reads transform_param with all the augmentation that the TRAIN phase has.
Transform read_transform(const LayerParameter& layer) {
  const caffe::TransformationParameter& p = layer.transform_param();
  const FieldChecker check(layer, "transform_param");
  const int crop = check.side(p.crop_size(), "crop_size");
  Transform transform = read_decoding_transform(layer);
  transform.padding = check.side(p.crop_padding(), "crop_padding");
  transform.crop = {crop, crop};
  transform.random_crop = true;
  transform.mirror = p.mirror();
  transform.vertical_flip = p.vertical_flip();
  transform.max_rotation = check.between(p.max_rotation(), "max_rotation", 0, 180);
  if (p.has_random_resized_crop()) {
    check.require(crop > 0, "random_resized_crop", "needs crop_size, the size to resize to");
    check.require(transform.padding == 0, "crop_padding", "cannot go with random_resized_crop");
    transform.resized_crop = check.rectangles(p.random_resized_crop(), "random_resized_crop");
  }
  if (p.has_rand_augment()) {
    const caffe::RandAugmentParameter& augment = p.rand_augment();
    transform.rand_augment = {static_cast<int>(check.between(augment.num_ops(), "rand_augment.num_ops", 0, 100)),
                              check.between(augment.magnitude(), "rand_augment.magnitude", 0, 10),
                              check.between(augment.magnitude_std(), "rand_augment.magnitude_std", 0, 10),
                              check.between(augment.probability(), "rand_augment.probability", 0, 1)};
  }
  if (p.has_color_jitter()) {
    const caffe::ColorJitterParameter& jitter = p.color_jitter();
    transform.jitter = {check.between(jitter.brightness(), "color_jitter.brightness", 0, 10),
                        check.between(jitter.contrast(), "color_jitter.contrast", 0, 10),
                        check.between(jitter.saturation(), "color_jitter.saturation", 0, 10),
                        check.between(jitter.hue(), "color_jitter.hue", 0, 0.5F)};
  }
  if (p.has_random_erasing()) {
    transform.erasing = {check.between(p.random_erasing().probability(), "random_erasing.probability", 0, 1),
                         check.rectangles(p.random_erasing(), "random_erasing")};
  }
  check.require(!p.has_mean_file() || p.mean_value().empty(), "mean_value", "cannot go with mean_file");
  check.require(!p.has_mean_file() || (transform.max_rotation == 0 && !transform.rand_augment), "mean_file",
                "does not move with max_rotation or rand_augment; give a mean_value for each channel");
  check.require(!p.force_color() || !p.force_gray(), "force_gray", "cannot go with force_color");
  return transform;
}

// One number, or one for each channel.
Value by_channel(Value pixels, const std::vector<float>& values) {
  return values.size() == 1 ? constant(pixels, values[0]) : table(pixels, values, {1, std::ssize(values), 1, 1});
}

}  // namespace

Transform read_decoding_transform(const LayerParameter& layer) {
  using Fields = caffe::TransformationParameter;
  const Fields& p = layer.transform_param();
  const FieldChecker check(layer, "transform_param");
  Transform transform{.shorter_side = check.side(p.shorter_side(), "shorter_side"),
                      .rgb = p.channel_order() == Fields::RGB};
  if (p.has_interpolation() || transform.shorter_side > 0) {
    transform.interpolation = p.interpolation() == Fields::BICUBIC ? Interpolation::kBicubic : Interpolation::kBilinear;
  }
  check.require(!p.has_mean_file() || (!transform.rgb && transform.shorter_side == 0), "mean_file",
                "cannot go with RGB or shorter_side; give a mean_value for each channel");
  return transform;
}

std::vector<float> read_std_values(const LayerParameter& layer) {
  const auto& values = layer.transform_param().std_value();
  for (const float value : values) {
    FieldChecker(layer, "transform_param")
        .require(std::isnormal(value) && value > 0, "std_value", fmt::format("is {}, but must be above 0", value));
  }
  return {values.begin(), values.end()};
}

std::vector<float> channel_factors(float scale, const std::vector<float>& std_values) {
  std::vector<float> factors(std::max<size_t>(std_values.size(), 1), scale);
  for (size_t i = 0; i < std_values.size(); ++i) factors[i] /= std_values[i];
  return factors;
}

ImageLayer::ImageLayer(const LayerParameter& layer, Boxes boxes)
    : RecordLayer(layer),
      transform_(read_transform(layer)),
      factors_(channel_factors(layer.transform_param().scale(), read_std_values(layer))) {
  if (boxes == Boxes::kNone) refuse_box_fields(layer);
}

void ImageLayer::infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const {
  s.expect_bottoms(0, 0);
  s.expect_tops(1, 2);
  const caffe::TransformationParameter& p = layer().transform_param();
  const FieldChecker check(layer(), "transform_param");
  const int64_t channels = feeds[kPixelsFeed].shape[1];
  for (const auto& [field, count] : {std::pair("mean_value", p.mean_value_size()), {"std_value", p.std_value_size()}}) {
    check.require(count <= 1 || count == channels, field,
                  fmt::format("is given {} times, but the data has {} channels", count, channels));
  }
  check.require(!transform_.rgb || channels == 3, "channel_order",
                fmt::format("is RGB, but the data has {} channels", channels));
  for (int i = 0; i < s.num_tops(); ++i) s.set_top(i, feeds[i].shape);
}

void ImageLayer::forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const {
  const Value pixels = feeds[kPixelsFeed], mean = mean_of(feeds), centred = mean ? pixels - mean : pixels;
  f.set_top(0, factors_.size() == 1 ? centred * factors_[0] : centred * by_channel(pixels, factors_));
  if (f.num_tops() > 1) f.set_top(1, exact(feeds[kLabelsFeed]));
}

std::optional<ImageSourceOptions> ImageLayer::image_options(bool training) const {
  ImageSourceOptions images = decoding();
  images.scaled_jpeg_decode = layer().transform_param().scaled_jpeg_decode();
  images.transform = settings(training).transform;
  return images;
}

Transform ImageLayer::transform(bool training) const {
  if (training) return transform_;
  Transform plain = read_decoding_transform(layer());
  plain.crop = transform_.crop;
  plain.mirror = transform_.mirror;
  return plain;
}

ImageSourceOptions ImageLayer::survey_options() const {
  ImageSourceOptions images = decoding();
  images.transform.shorter_side = transform_.shorter_side;
  return images;
}

ImageSourceOptions ImageLayer::source_options(int batch_size, const OrderOptions& order, bool training) {
  const caffe::TransformationParameter& t = layer().transform_param();
  ImageSourceOptions images = image_options(training).value();
  images.batch_size = batch_size;
  images.order = order;
  images.mean = load_mean();
  images.scaling = {layer().name(), t.mean_value().empty() ? 0 : t.mean_value(0), factors_[0]};
  // A scale shows that the author counts on gray levels, such as 0 and 255.
  if (use_of_top(0) >= TargetUse::kProbabilities && factors_[0] == 1) {
    images.content = ImageContent::kClasses;
  } else if (use_of_top(0) == TargetUse::kClasses) {
    images.content = ImageContent::kScaledClasses;
  }
  return images;
}

void ImageLayer::warn_of_unused_field(const std::string& block, const char* field) const {
  LOG(WARNING) << fmt::format(
      "Layer '{}' has {} in {}, where it does nothing, as in Caffe. Move it to transform_param.", layer().name(), field,
      block);
}

// PyTorch's recipes subtract the mean after scaling to 0..1, and Caffe subtracts it before.
std::unique_ptr<Source> ImageLayer::with_mean_checked(std::unique_ptr<Source> source) const {
  const caffe::TransformationParameter& t = layer().transform_param();
  float largest = 0;
  for (const float mean : t.mean_value()) largest = std::max(largest, std::abs(mean));
  for (const float mean : mean_.data) largest = std::max(largest, std::abs(mean));
  const bool scales_bytes =
      source->specs()[kPixelsFeed].dtype == DType::kU8 && (std::abs(t.scale()) < 0.1F || !t.std_value().empty());
  LOG_IF(WARNING, scales_bytes && largest > 0 && largest < 1) << fmt::format(
      "The {} of layer '{}' is below 1, but it is subtracted before the scale, from pixels of 0 to "
      "255. Multiply it{} by 255.",
      t.has_mean_file() ? "mean_file" : "mean_value", layer().name(),
      t.std_value().empty() || t.has_scale() ? "" : " and std_value");
  return source;
}

std::optional<MeanFile> ImageLayer::load_mean() {
  if (!layer().transform_param().has_mean_file()) return std::nullopt;
  const std::string& path = layer().transform_param().mean_file();
  mean_ = read_blob_file(path);
  const Shape shape = mean_.shape;
  // Positions in the mean are floats.
  constexpr int64_t kMaxPlane = 1 << 24;
  if (shape.rank() < 3 || shape.count(0, shape.rank() - 3) != 1 || shape.count() == 0 ||
      shape[-2] * shape[-1] > kMaxPlane) {
    throw UserError(where(layer(), "transform_param.mean_file"),
                    "mean_file '{}' is {}, not one image of up to {} pixels", path, shape.to_string(), kMaxPlane);
  }
  mean_.shape = {1, shape[-3], shape[-2], shape[-1]};
  return MeanFile{path, static_cast<int>(shape[-3]), {static_cast<int>(shape[-2]), static_cast<int>(shape[-1])}};
}

Value ImageLayer::mean_of(const std::vector<Value>& feeds) const {
  const Value pixels = feeds[kPixelsFeed];
  const auto& values = layer().transform_param().mean_value();
  if (!values.empty()) return by_channel(pixels, {values.begin(), values.end()});
  if (mean_.data.empty()) return {};
  if (feeds.size() > kMeanRowsFeed) {
    const Value planes = table(pixels, mean_.data, {1, mean_.shape[1], 1, mean_.shape.count(2, 4)});
    return gather(planes, 3, exact(feeds[kMeanRowsFeed]) + exact(feeds[kMeanColumnsFeed]));
  }
  Value mean = table(pixels, mean_.data, mean_.shape);
  for (const int axis : {2, 3}) {
    const int64_t size = pixels.shape()[axis], begin = (mean_.shape[axis] - size) / 2;
    mean = slice(mean, axis, begin, begin + size);
  }
  return mean;
}

}  // namespace cortado
