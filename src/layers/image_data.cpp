// Data, ImageData and DenseImageData. Their sources crop, mirror and augment bytes; the mean and the scale are said in
// ops here, so that a quarter as much is uploaded.
#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "data/image_source.h"
#include "formats/prototxt/source_map.h"
#include "formats/weights/stored_blob.h"
#include "layers/field_checker.h"
#include "layers/record_layer.h"

namespace cortado {
namespace {

// Reads transform_param with all the augmentation that the TRAIN phase has.
Transform read_transform(const LayerParameter& layer) {
  const caffe::TransformationParameter& p = layer.transform_param();
  const FieldChecker check(layer, "transform_param");
  const int crop = check.side(p.crop_size(), "crop_size");
  Transform transform{.padding = check.side(p.crop_padding(), "crop_padding"),
                      .crop = {crop, crop},
                      .random_crop = true,
                      .mirror = p.mirror()};
  if (p.has_random_resized_crop()) {
    check.require(crop > 0, "random_resized_crop", "needs crop_size, the size to resize to");
    check.require(transform.padding == 0, "crop_padding", "cannot go with random_resized_crop");
    transform.resized_crop = check.rectangles(p.random_resized_crop(), "random_resized_crop");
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
  check.require(!p.force_color() || !p.force_gray(), "force_gray", "cannot go with force_color");
  return transform;
}

Transform without_augmentation(const Transform& transform) {
  return {.crop = transform.crop, .mirror = transform.mirror};
}

void warn_of_unused_field(const LayerParameter& layer, const std::string& block, const char* field) {
  LOG(WARNING) << fmt::format(
      "Layer '{}' has {} in {}, where it does nothing, as in Caffe. Move it to transform_param.", layer.name(), field,
      block);
}

// Caffe still accepts these fields in data_param and image_data_param, from before it had transform_param.
template <typename Parameter>
void warn_of_unused_fields(const LayerParameter& layer, const Parameter& p, const std::string& block) {
  const caffe::TransformationParameter& t = layer.transform_param();
  const std::pair<const char*, bool> fields[] = {
      {"scale", p.scale() != 1 && !t.has_scale()},
      {"mean_file", !p.mean_file().empty() && !t.has_mean_file() && t.mean_value().empty()},
      {"crop_size", p.crop_size() != 0 && !t.has_crop_size()},
      {"mirror", p.mirror() && !t.has_mirror()}};
  for (const auto& [field, is_lost] : fields) {
    if (is_lost) warn_of_unused_field(layer, block, field);
  }
}

class ImageLayer : public RecordLayer {
 public:
  void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const override {
    s.expect_bottoms(0, 0);
    s.expect_tops(1, 2);
    const int means = layer().transform_param().mean_value_size();
    const int64_t channels = feeds[kPixelsFeed].shape[1];
    FieldChecker(layer(), "transform_param")
        .require(means <= 1 || means == channels, "mean_value",
                 fmt::format("is given {} times, but the data has {} channels", means, channels));
    for (int i = 0; i < s.num_tops(); ++i) s.set_top(i, feeds[i].shape);
  }

  void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const override {
    const Value pixels = feeds[kPixelsFeed], mean = mean_of(feeds);
    f.set_top(0, (mean ? pixels - mean : pixels) * layer().transform_param().scale());
    if (f.num_tops() > 1) f.set_top(1, exact(feeds[kLabelsFeed]));
  }

  std::optional<ImageSourceOptions> image_options(bool training) const final {
    ImageSourceOptions images = decoding();
    images.scaled_jpeg_decode = layer().transform_param().scaled_jpeg_decode();
    images.transform = settings(training).transform;
    return images;
  }

 protected:
  explicit ImageLayer(const LayerParameter& layer) : RecordLayer(layer), transform_(read_transform(layer)) {}

  // The colours and the resizing.
  virtual ImageSourceOptions decoding() const = 0;
  Transform transform(bool training) const { return training ? transform_ : without_augmentation(transform_); }

  template <typename Parameter>
  ImageSourceOptions list_decoding(const Parameter& p, const std::string& block) const {
    return {.colors = p.is_color() ? Colors::kBgr : Colors::kGray,
            .resize = FieldChecker(layer(), block).extent(p.new_height(), p.new_width(), "new")};
  }

  template <typename Parameter>
  Settings list_settings(const Parameter& p, const Transform& transform) const {
    return {p.source(),
            fmt::format("{} {} {} {}", p.root_folder(), p.new_height(), p.new_width(), p.is_color()),
            p.batch_size(),
            {.shuffle = p.shuffle(), .rand_skip = p.rand_skip()},
            transform};
  }

  // image_options, with the mean file and the fields that all three layers have.
  template <typename Parameter>
  ImageSourceOptions complete(const Parameter& p, const std::string& block, const OrderOptions& order, bool training) {
    const FieldChecker check(layer(), block);
    const caffe::TransformationParameter& t = layer().transform_param();
    check.require(!p.source().empty(), "source", "is missing");
    ImageSourceOptions images = image_options(training).value();
    images.batch_size = static_cast<int>(check.between(p.batch_size(), "batch_size", 1, INT32_MAX));
    images.order = order;
    images.mean = load_mean();
    images.scaling = {layer().name(), t.mean_value().empty() ? 0 : t.mean_value(0), t.scale()};
    // A scale shows that the author counts on gray levels, such as 0 and 255.
    if (use_of_top(0) >= TargetUse::kProbabilities && t.scale() == 1) {
      images.content = ImageContent::kClasses;
    } else if (use_of_top(0) == TargetUse::kClasses) {
      images.content = ImageContent::kScaledClasses;
    }
    return images;
  }

  // PyTorch's recipes subtract the mean after scaling to 0..1, and Caffe subtracts it before.
  std::unique_ptr<Source> with_mean_checked(std::unique_ptr<Source> source) const {
    const caffe::TransformationParameter& t = layer().transform_param();
    float largest = 0;
    for (const float mean : t.mean_value()) largest = std::max(largest, std::abs(mean));
    for (const float mean : mean_.data) largest = std::max(largest, std::abs(mean));
    const bool scales_bytes = source->specs()[kPixelsFeed].dtype == DType::kU8 && std::abs(t.scale()) < 0.1F;
    LOG_IF(WARNING, scales_bytes && largest > 0 && largest < 1) << fmt::format(
        "The {} of layer '{}' is below 1, but it is subtracted before the scale, from pixels of 0 to "
        "255. Multiply it by 255.",
        t.has_mean_file() ? "mean_file" : "mean_value", layer().name());
    return source;
  }

 private:
  std::optional<MeanFile> load_mean() {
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

  // What is to be subtracted from the pixels, if anything.
  Value mean_of(const std::vector<Value>& feeds) const {
    const Value pixels = feeds[kPixelsFeed];
    const auto& values = layer().transform_param().mean_value();
    if (values.size() == 1) return constant(pixels, values[0]);
    if (values.size() > 1) return table(pixels, {values.begin(), values.end()}, {1, values.size(), 1, 1});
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

  Transform transform_;
  StoredBlob mean_;
};

class Data final : public ImageLayer {
 public:
  explicit Data(const LayerParameter& layer) : ImageLayer(layer) {}

  Settings settings(bool training) const override {
    const caffe::DataParameter& p = layer().data_param();
    // Caffe's Data layer has not acted on rand_skip since 2015.
    return {p.source(),
            std::to_string(static_cast<int>(decoding().colors)),
            p.batch_size(),
            {.shuffle = p.shuffle()},
            transform(training)};
  }

  RecordSurvey survey() const override { return survey_database(layer().data_param().source(), decoding()); }

 private:
  ImageSourceOptions decoding() const override {
    if (layer().transform_param().force_gray()) return {.colors = Colors::kGray};
    const bool color = layer().transform_param().force_color() || layer().data_param().force_encoded_color();
    return {.colors = color ? Colors::kBgr : Colors::kAsStored};
  }

  std::unique_ptr<Source> open_in_order(const OrderOptions& order, const SourceOptions& options) override {
    const caffe::DataParameter& p = layer().data_param();
    warn_of_unused_fields(layer(), p, "data_param");
    const ImageSourceOptions images = complete(p, "data_param", order, options.training);
    return with_mean_checked(open_database_source(p.source(), images, options));
  }
};
CORTADO_REGISTER_LAYER(Data);

class ImageData final : public ImageLayer {
 public:
  explicit ImageData(const LayerParameter& layer) : ImageLayer(layer) {}

  Settings settings(bool training) const override {
    return list_settings(layer().image_data_param(), transform(training));
  }

  RecordSurvey survey() const override {
    const caffe::ImageDataParameter& p = layer().image_data_param();
    return survey_image_list(p.source(), p.root_folder(), decoding());
  }

 private:
  static constexpr const char* kBlock = "image_data_param";

  ImageSourceOptions decoding() const override { return list_decoding(layer().image_data_param(), kBlock); }

  std::unique_ptr<Source> open_in_order(const OrderOptions& order, const SourceOptions& options) override {
    const caffe::ImageDataParameter& p = layer().image_data_param();
    warn_of_unused_fields(layer(), p, kBlock);
    const ImageSourceOptions images = complete(p, kBlock, order, options.training);
    return with_mean_checked(open_image_list_source(p.source(), p.root_folder(), images, options));
  }
};
CORTADO_REGISTER_LAYER(ImageData);

// SegNet's. Its own crop and mirror move the labels along with the image.
class DenseImageData final : public ImageLayer {
 public:
  explicit DenseImageData(const LayerParameter& layer) : ImageLayer(layer) {}

  Settings settings(bool training) const override {
    const caffe::DenseImageDataParameter& p = layer().dense_image_data_param();
    Transform moved = transform(training);
    moved.crop = FieldChecker(layer(), kBlock).extent(p.crop_height(), p.crop_width(), "crop");
    moved.random_crop = training;
    moved.mirror = p.mirror();
    return list_settings(p, moved);
  }

  RecordSurvey survey() const override {
    const caffe::DenseImageDataParameter& p = layer().dense_image_data_param();
    return survey_image_pairs(p.source(), p.root_folder(), decoding());
  }

 private:
  static constexpr const char* kBlock = "dense_image_data_param";

  ImageSourceOptions decoding() const override { return list_decoding(layer().dense_image_data_param(), kBlock); }

  std::unique_ptr<Source> open_in_order(const OrderOptions& order, const SourceOptions& options) override {
    const caffe::TransformationParameter& t = layer().transform_param();
    const FieldChecker check(layer(), "transform_param");
    const std::string complaint = "would move the image and not its labels; use dense_image_data_param's ";
    check.require(!t.mirror(), "mirror", complaint + "mirror");
    check.require(t.crop_size() == 0, "crop_size", complaint + "crop_height and crop_width");
    check.require(t.crop_padding() == 0, "crop_padding", complaint + "crop_height and crop_width");

    const caffe::DenseImageDataParameter& p = layer().dense_image_data_param();
    if (!p.mean_file().empty() && !t.has_mean_file() && t.mean_value().empty()) {
      warn_of_unused_field(layer(), kBlock, "mean_file");
    }
    ImageSourceOptions images = complete(p, kBlock, order, options.training);
    images.labels_are_gray_levels = use_of_top(1) == TargetUse::kValues;
    return with_mean_checked(open_image_pair_source(p.source(), p.root_folder(), images, options));
  }
};
CORTADO_REGISTER_LAYER(DenseImageData);

}  // namespace
}  // namespace cortado
