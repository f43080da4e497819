#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/weights/stored_blob.h"
#include "layers/field_checker.h"
#include "layers/record_layer.h"

namespace cortado {

// The fields of transform_param that say how an image is resized and how its channels are ordered.
Transform read_decoding_transform(const LayerParameter& layer);

// What is left after the mean is multiplied by this: `scale`, divided by each std_value if there are any. It has one
// entry, or one for each channel.
std::vector<float> channel_factors(float scale, const std::vector<float>& std_values);
std::vector<float> read_std_values(const LayerParameter& layer);

// A layer whose first top holds images. Its source crops, mirrors and augments bytes; the mean and the scale are said
// in ops here, so that a quarter as much is uploaded.
class ImageLayer : public RecordLayer {
 public:
  void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const override;
  void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const override;
  std::optional<ImageSourceOptions> image_options(bool training) const override;

 protected:
  // Only a layer whose boxes follow its images takes SSD's fields of transform_param.
  enum class Boxes : uint8_t { kNone, kFollow };
  explicit ImageLayer(const LayerParameter& layer, Boxes boxes = Boxes::kNone);

  // The colours and the resizing.
  virtual ImageSourceOptions decoding() const = 0;
  Transform transform(bool training) const;
  // As much of image_options as a survey needs.
  ImageSourceOptions survey_options() const;

  template <typename Parameter>
  ImageSourceOptions list_decoding(const Parameter& p, const std::string& block) const {
    const FieldChecker check(layer(), block);
    const Extent resize = check.extent(p.new_height(), p.new_width(), "new");
    check.require(resize.height == 0 || transform_.shorter_side == 0, "new_height", "cannot go with shorter_side");
    return {.colors = p.is_color() ? Colors::kBgr : Colors::kGray, .resize = resize};
  }

  template <typename Parameter>
  Settings list_settings(const Parameter& p, const Transform& transform) const {
    return {p.source(),
            fmt::format("{} {} {} {}", p.root_folder(), p.new_height(), p.new_width(), p.is_color()),
            p.batch_size(),
            {.shuffle = p.shuffle(), .rand_skip = p.rand_skip()},
            transform};
  }

  // image_options, with the mean file and the fields that all such layers have.
  template <typename Parameter>
  ImageSourceOptions complete(const Parameter& p, const std::string& block, const OrderOptions& order, bool training) {
    const FieldChecker check(layer(), block);
    check.require(!p.source().empty(), "source", "is missing");
    return source_options(static_cast<int>(check.between(p.batch_size(), "batch_size", 1, INT32_MAX)), order, training);
  }

  void warn_of_unused_field(const std::string& block, const char* field) const;
  // Caffe still accepts these fields in data_param and image_data_param, from before it had transform_param.
  template <typename Parameter>
  void warn_of_unused_fields(const Parameter& p, const std::string& block) const {
    const caffe::TransformationParameter& t = layer().transform_param();
    const std::pair<const char*, bool> fields[] = {
        {"scale", p.scale() != 1 && !t.has_scale()},
        {"mean_file", !p.mean_file().empty() && !t.has_mean_file() && t.mean_value().empty()},
        {"crop_size", p.crop_size() != 0 && !t.has_crop_size()},
        {"mirror", p.mirror() && !t.has_mirror()}};
    for (const auto& [field, is_lost] : fields) {
      if (is_lost) warn_of_unused_field(block, field);
    }
  }

  // Warns of a mean that is meant for pixels of 0 to 1.
  std::unique_ptr<Source> with_mean_checked(std::unique_ptr<Source> source) const;

 private:
  ImageSourceOptions source_options(int batch_size, const OrderOptions& order, bool training);
  std::optional<MeanFile> load_mean();
  // What is to be subtracted from the pixels, if anything.
  Value mean_of(const std::vector<Value>& feeds) const;

  Transform transform_;
  std::vector<float> factors_;
  StoredBlob mean_;
};

}  // namespace cortado
