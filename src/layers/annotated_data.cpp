#include <algorithm>
#include <utility>

#include "data/boxes/annotated_source.h"
#include "formats/databases/database.h"
#include "formats/label_map.h"
#include "layers/box_fields.h"
#include "layers/image_layer.h"
#include "layers/row_lists.h"

namespace cortado {
namespace {

// SSD's images, with a list of their boxes.
class AnnotatedData final : public ImageLayer, public ListMaker {
 public:
  explicit AnnotatedData(const LayerParameter& layer)
      : ImageLayer(layer, Boxes::kFollow), steps_(read_box_transform(layer)) {
    const caffe::TransformationParameter& p = layer.transform_param();
    const FieldChecker check(layer, "transform_param");
    const std::pair<const char*, bool> moves[] = {
        {"crop_padding", p.crop_padding() > 0},  {"random_resized_crop", p.has_random_resized_crop()},
        {"max_rotation", p.max_rotation() != 0}, {"rand_augment", p.has_rand_augment()},
        {"shorter_side", p.shorter_side() > 0},  {"interpolation", p.has_interpolation()}};
    for (const auto& [field, is_given] : moves) {
      check.require(!is_given, field, "is not for boxes; use resize_param, expand_param and batch_sampler");
    }
    crop_ = {check.side(p.crop_h(), "crop_h"), check.side(p.crop_w(), "crop_w")};
    check.require((crop_.height > 0) == (crop_.width > 0), crop_.height > 0 ? "crop_h" : "crop_w",
                  "needs the other side too");
    check.require(crop_.height == 0 || p.crop_size() == 0, "crop_h", "cannot go with crop_size");
  }

  Settings settings(bool training) const override {
    const caffe::DataParameter& p = layer().data_param();
    Transform last = transform(training);
    if (crop_.height > 0) last.crop = crop_;
    return {p.source(), "boxes", p.batch_size(), {.shuffle = p.shuffle()}, last};
  }

  RecordSurvey survey() const override { return {.count = open_database(layer().data_param().source())->size()}; }

  // The fork never opens this file, so nets name many that do not exist.
  std::vector<std::string> class_names() const override {
    return try_display_names(layer().annotated_data_param().label_map_file());
  }

  std::optional<List> list_of(int top) const override {
    if (top != 1 || !has_boxes_) return std::nullopt;
    return List{.axis = 2, .rows_at_set_up = std::max<int64_t>(first_record_boxes_, 1)};
  }
  void allow_idle_rows() override { has_idle_rows_ = true; }

 private:
  ImageSourceOptions decoding() const override {
    const caffe::TransformationParameter& p = layer().transform_param();
    const bool color = p.force_color() || layer().data_param().force_encoded_color();
    const bool has_one_size = steps_.resizing && steps_.resizing->fit != Resizing::Fit::kCover;
    return {.colors = p.force_gray() ? Colors::kGray
                      : color        ? Colors::kBgr
                                     : Colors::kAsStored,
            .resize = has_one_size ? steps_.resizing->target : Extent{}};
  }

  std::unique_ptr<Source> open_in_order(const OrderOptions& order, const SourceOptions& options) override {
    const caffe::DataParameter& p = layer().data_param();
    warn_of_unused_fields(p, "data_param");
    AnnotatedSourceOptions annotated{complete(p, "data_param", order, options.training), steps_,
                                     layer().annotated_data_param().has_anno_type()};
    if (has_idle_rows_) annotated.room = [n = p.batch_size()](int64_t boxes) { return list_capacity(boxes, n); };
    AnnotatedSource opened = open_annotated_source(p.source(), annotated, options);
    has_boxes_ = opened.has_boxes;
    first_record_boxes_ = opened.first_record_boxes;
    return with_mean_checked(std::move(opened.source));
  }

  BoxTransform steps_;
  Extent crop_;
  bool has_boxes_ = true, has_idle_rows_ = false;
  int64_t first_record_boxes_ = 0;
};
CORTADO_REGISTER_LAYER(AnnotatedData);

}  // namespace
}  // namespace cortado
