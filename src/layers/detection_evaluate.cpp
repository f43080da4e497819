// Marks SSD's detections as true or false, for job/average_precision.h.

#include <cmath>

#include "ir/selection_ops.h"
#include "layers/box_coding.h"
#include "layers/field_checker.h"
#include "layers/idle_rows.h"
#include "layers/pixel_frame.h"
#include "layers/record_counter.h"
#include "layers/row_lists.h"

namespace cortado {
namespace {

constexpr int kMarkWidth = 5;

Value as_column(Value x) { return reshape(x, {x.shape().count(), 1}); }

// Bottoms: detections and labels. With a name_size_file, its carry is the line of the batch's first image.
class DetectionEvaluate final : public CarryingLayer, public ListMaker, public FileUser, public RecordCounter {
 public:
  explicit DetectionEvaluate(const LayerParameter& layer) : p_(layer.detection_evaluate_param()) {
    constexpr const char* kBlock = "detection_evaluate_param";
    const FieldChecker check(layer, kBlock);
    const int64_t count = class_count(layer, kBlock, p_.num_classes());
    for (int64_t label = 0; label < count; ++label) {
      if (label != p_.background_label_id()) classes_.push_back(static_cast<float>(label));
    }
    check.require(!classes_.empty(), "num_classes", "counts the background too, and must be at least 2");
    check.require(p_.overlap_threshold() > 0, "overlap_threshold", "must be above 0");
  }

  std::optional<List> list_of(int /*top*/) const override { return List{.axis = 2}; }
  void open_files() override {
    if (in_pixels()) frames();
    if (failure_) throw *failure_;
  }
  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    s.expect_tops(1, 1);
    LabelRows::check_shape(s.bottom(0), 0, kDetectionWidth);
    LabelRows::check_shape(s.bottom(1), 1);
    s.set_top(0, {1, 1, std::ssize(classes_) + s.bottom(0)[2], kMarkWidth});
  }
  std::vector<Shape> carry_shapes(const Shapes& /*s*/) const override {
    return std::vector<Shape>(in_pixels() ? 1 : 0, Shape{1});
  }

  std::vector<Value> forward_from_carry(Forward& f, const std::vector<Value>& carry) const override {
    const LabelRows labels(f.bottom(1));
    const Value found = in_order(rows(exact(f.bottom(0)), -1));
    const Value images = column(found, 0), classes = column(found, 1), is_real = not_equal(classes, kIdle);
    const std::string rule = fmt::format("the classes are 0 to {}, and {} is the background", p_.num_classes() - 1,
                                         p_.background_label_id());
    f.require(where(is_real, is_object(classes), 1), classes, "a detection has the class {}, but " + rule);
    f.warn_unless(where(labels.is_real, is_object(labels.classes), 1), labels.classes,
                  "boxes of the class {} are left out of the score, since " + rule);

    const auto placed = [&](Value boxes, Value image) {
      return in_pixels() ? to_pixels(boxes, image, carry[0]) : boxes;
    };
    const Ranked nearest =
        nearest_boxes(placed(columns(found, 3, 4), images), where(is_real, group_of(images, classes), -1),
                      placed(labels.boxes, labels.images),
                      where(labels.is_real * is_object(labels.classes), group_of(labels.images, labels.classes), -1),
                      in_pixels() ? 1 : 0);
    const Value counts = p_.evaluate_difficult_gt() ? labels.is_real : where(labels.is_difficult, 0, labels.is_real);
    const Value hits = greater_equal(nearest.scores, p_.overlap_threshold());
    const Value is_judged = where(hits, gather(as_column(counts), 0, nearest.places), 1);
    const Value is_true = is_judged * hits * is_first(where(hits, nearest.places, -1), counts.shape()[0]);
    const Value marks = concat({columns(found, 0, 3), is_true, is_judged - is_true}, 1);
    f.set_top(0, concat({totals(labels.classes, counts), where(as_column(is_real), marks, kIdle)}, 0));

    if (!in_pixels()) return {};
    const int64_t known = images_of_list(f, 0);
    const Value batch = known > 0 ? f.constant(static_cast<float>(known))
                                  : maximum(max(column(rows(f.bottom(0), -1), 0)), max(labels.images)) + 1;
    return {line_of(batch, carry[0])};
  }
  void backward_from_carry(Backward& /*b*/, const std::vector<Value>& /*carry*/) const override {}
  LayerTraits traits() const override {
    return {.role = LayerTraits::Role::kScore, .boxes = LayerTraits::Boxes::kMarks, .skips_idle_rows = true};
  }

 private:
  static constexpr int kFrameWidth = 12;

  bool in_pixels() const { return !p_.name_size_file().empty(); }
  Value is_object(Value classes) const {
    return greater_equal(classes, 0) * less(classes, p_.num_classes()) * not_equal(classes, p_.background_label_id());
  }
  Value group_of(Value images, Value classes) const { return images * p_.num_classes() + classes; }

  // By image, class and falling score, and then idle rows.
  Value in_order(Value detections) const {
    const int64_t count = detections.shape()[0];
    const Value classes = trunc(column(detections, 1));
    const Value by_score = top_k(where(equal(classes, kIdle), kAbsentScore, column(detections, 2)), count).places;
    const Value groups = gather(group_of(trunc(column(detections, 0)), classes), 0, by_score);
    const Value by_group = top_k(where(less(by_score, 0), kAbsentScore, -groups), count).places;
    return where(as_column(less(by_group, 0)), kIdle, gather(detections, 0, as_column(gather(by_score, 0, by_group))));
  }

  // Whether each of `claims` [D, 1] is the first on its truth.
  static Value is_first(Value claims, int64_t truths) {
    const int64_t count = claims.shape()[0];
    const Value row = iota(claims, claims.shape(), 0), backwards = static_cast<double>(count - 1) - row;
    const auto as_plane = [&](Value x) { return reshape(x, {1, 1, count, 1}); };
    const Value firsts = scatter_planes(as_plane(backwards), as_plane(gather(claims, 0, backwards)), truths, 1);
    return equal(gather(as_column(firsts), 0, claims), row);
  }

  // The first rows of the top.
  Value totals(Value label_classes, Value counts) const {
    const Value classes = table(counts, classes_, {std::ssize(classes_), 1});
    const Value none = constant(counts, -1, classes.shape());
    return concat({none, classes, sum(equal(classes, label_classes) * counts, {1}), none, none}, 1);
  }

  // A row for each line of the file: the scale, shift and size of each of a box's four numbers. A net can be planned
  // without the file, so an error waits for open_files.
  const std::vector<float>& frames() const {
    if (!frames_.empty()) return frames_;
    try {
      for (const SizedImage& image : read_image_sizes(p_.name_size_file())) {
        const PixelFrame frame(image, p_.resize_param());
        for (const auto& pair : {frame.scale, frame.shift, frame.size}) {
          frames_.insert(frames_.end(), {pair[0], pair[1], pair[0], pair[1]});
        }
      }
    } catch (const UserError& error) {
      failure_ = error;
      frames_.assign(kFrameWidth, 1);
    }
    return frames_;
  }
  int64_t line_count() const { return std::ssize(frames()) / kFrameWidth; }
  Value line_of(Value image, Value first_line) const {
    const auto lines = static_cast<double>(line_count());
    const Value line = first_line + image;
    return line - floor((line + 0.5) / lines) * lines;
  }
  Value to_pixels(Value boxes, Value images, Value first_line) const {
    const Value all = table(boxes, frames(), {line_count(), kFrameWidth});
    const Value lines = as_column(line_of(images, first_line));
    const auto part = [&](int first) { return gather(columns(all, first, 4), 0, lines); };
    return minimum(maximum(boxes * part(0) + part(4), 0), part(8));
  }

  caffe::DetectionEvaluateParameter p_;
  std::vector<float> classes_;  // all but the background
  mutable std::vector<float> frames_;
  mutable std::optional<UserError> failure_;
};
CORTADO_REGISTER_LAYER(DetectionEvaluate);

}  // namespace
}  // namespace cortado
