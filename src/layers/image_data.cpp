// Data, ImageData and DenseImageData.
#include <glog/logging.h>

#include <set>
#include <utility>

#include "data/image_source.h"
#include "formats/image_sets/image_folder.h"
#include "formats/image_sets/image_set.h"
#include "formats/lists.h"
#include "layers/field_checker.h"
#include "layers/image_layer.h"

namespace cortado {
namespace {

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

  RecordSurvey survey() const override { return survey_database(layer().data_param().source(), survey_options()); }

 private:
  ImageSourceOptions decoding() const override {
    if (layer().transform_param().force_gray()) return {.colors = Colors::kGray};
    const bool color = layer().transform_param().force_color() || layer().data_param().force_encoded_color();
    return {.colors = color ? Colors::kBgr : Colors::kAsStored};
  }

  std::unique_ptr<Source> open_in_order(const OrderOptions& order, const SourceOptions& options) override {
    const caffe::DataParameter& p = layer().data_param();
    warn_of_unused_fields(p, "data_param");
    const ImageSourceOptions images = complete(p, "data_param", order, options.training);
    return with_mean_checked(open_database_source(p.source(), images, options));
  }
};
CORTADO_REGISTER_LAYER(Data);

std::vector<std::string> read_class_list(const std::string& path) {
  std::vector<std::string> names = read_label_names(path);
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) throw UserError(Location{path}, "the class '{}' is listed twice", name);
  }
  return names;
}

class ImageData final : public ImageLayer, public ClassNumbering {
 public:
  explicit ImageData(const LayerParameter& layer) : ImageLayer(layer) {}

  Settings settings(bool training) const override {
    const caffe::ImageDataParameter& p = layer().image_data_param();
    Settings asked = list_settings(p, transform(training));
    // The images of a folder come class by class.
    if (training && !p.has_shuffle() && layer().top_size() > 1 && is_folder(p.source())) asked.order.shuffle = true;
    if (!p.image_column().empty()) asked.view += " " + p.image_column();
    return asked;
  }

  RecordSurvey survey() const override { return survey_image_set(image_set(), survey_options()); }

  std::vector<std::string> class_names() const override {
    return layer().top_size() > 1 ? image_set()->names : std::vector<std::string>();
  }

  std::string file_at(int64_t position) const override {
    return order_ ? set_->path_of(order_->index_at(position, *set_)) : "";
  }

  void follow_numbering(std::vector<std::string> names, std::string origin) override {
    followed_names_ = std::move(names);
    origin_ = std::move(origin);
    set_ = nullptr;
  }

  bool numbers_classes_itself() const override {
    return followed_names_.empty() && !layer().image_data_param().has_class_names() && layer().top_size() > 1 &&
           image_set()->kind != ImageSet::Kind::kNumbers;
  }

 private:
  using Use = ImageSetReading::Use;
  static constexpr const char* kBlock = "image_data_param";

  ImageSourceOptions decoding() const override { return list_decoding(layer().image_data_param(), kBlock); }

  Use use_of_labels() const {
    if (layer().top_size() < 2) return Use::kNone;
    const TargetUse use = use_of_top(1);
    return use == TargetUse::kClasses ? Use::kClasses : use == TargetUse::kValues ? Use::kValues : Use::kAny;
  }

  // Read once, or once more if the net has since told what the labels are for.
  const std::shared_ptr<const ImageSet>& image_set() const {
    if (set_ && use_ == use_of_labels()) return set_;
    const caffe::ImageDataParameter& p = layer().image_data_param();
    const FieldChecker check(layer(), kBlock);
    check.require(!p.source().empty(), "source", "is missing");
    check.require(!p.has_label_separator() || !p.label_separator().empty(), "label_separator", "is empty");
    use_ = use_of_labels();
    const ImageSetReading options{
        .root = p.root_folder(),
        .image_column = p.image_column(),
        .label_columns = {p.label_column().begin(), p.label_column().end()},
        .label_separator = p.label_separator(),
        .class_names = p.has_class_names() ? read_class_list(p.class_names()) : followed_names_,
        .origin_of_names = p.has_class_names() ? fmt::format("'{}'", p.class_names()) : origin_,
        .use = use_};
    return set_ = std::make_shared<ImageSet>(read_image_set(p.source(), options));
  }

  std::unique_ptr<Source> open_in_order(const OrderOptions& order, const SourceOptions& options) override {
    const caffe::ImageDataParameter& p = layer().image_data_param();
    warn_of_unused_fields(p, kBlock);
    const ImageSourceOptions images = complete(p, kBlock, order, options.training);
    std::unique_ptr<Source> source = open_image_set_source(image_set(), images, options);
    order_.emplace(order, options.random);
    return with_mean_checked(std::move(source));
  }

  std::vector<std::string> followed_names_;
  std::string origin_;
  mutable std::shared_ptr<const ImageSet> set_;
  mutable Use use_ = Use::kAny;
  std::optional<RecordOrder> order_;  // once it is open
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
    return survey_image_pairs(p.source(), p.root_folder(), survey_options());
  }

 private:
  static constexpr const char* kBlock = "dense_image_data_param";

  ImageSourceOptions decoding() const override { return list_decoding(layer().dense_image_data_param(), kBlock); }

  std::unique_ptr<Source> open_in_order(const OrderOptions& order, const SourceOptions& options) override {
    const caffe::TransformationParameter& t = layer().transform_param();
    const FieldChecker check(layer(), "transform_param");
    const std::string complaint = "would move the image and not its labels; use dense_image_data_param's ";
    check.require(!t.mirror(), "mirror", complaint + "mirror");
    check.require(!t.has_rand_augment(), "rand_augment", "would move the image and not its labels");
    check.require(t.crop_size() == 0, "crop_size", complaint + "crop_height and crop_width");
    check.require(t.crop_padding() == 0, "crop_padding", complaint + "crop_height and crop_width");

    const caffe::DenseImageDataParameter& p = layer().dense_image_data_param();
    if (!p.mean_file().empty() && !t.has_mean_file() && t.mean_value().empty()) {
      warn_of_unused_field(kBlock, "mean_file");
    }
    ImageSourceOptions images = complete(p, kBlock, order, options.training);
    images.labels_are_gray_levels = use_of_top(1) == TargetUse::kValues;
    return with_mean_checked(open_image_pair_source(p.source(), p.root_folder(), images, options));
  }
};
CORTADO_REGISTER_LAYER(DenseImageData);

}  // namespace
}  // namespace cortado
