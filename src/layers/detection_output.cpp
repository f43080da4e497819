// SSD's detections: the decoded boxes that non-maximum suppression leaves.

#include <algorithm>
#include <cmath>

#include "ir/selection_ops.h"
#include "layers/box_coding.h"
#include "layers/detection_files.h"
#include "layers/field_checker.h"
#include "layers/row_lists.h"

namespace cortado {
namespace {

// Bottoms: offsets, scores and priors. A fourth one, the image, is not read.
class DetectionOutput : public Layer, public ListMaker {
 public:
  explicit DetectionOutput(const LayerParameter& layer) : p_(layer.detection_output_param()) {
    constexpr const char* kBlock = "detection_output_param";
    const FieldChecker check(layer, kBlock);
    class_count(layer, kBlock, p_.num_classes());
    check_suppression(layer, kBlock, p_.nms_param());
    check.require(!std::isnan(p_.confidence_threshold()), "confidence_threshold", "must be a number");
    check.require(!p_.visualize(), "visualize",
                  "is not supported; remove it, and let 'cortado predict' draw the boxes");
  }

  std::optional<List> list_of(int /*top*/) const override { return List{.axis = 2, .rows_at_set_up = 1}; }
  void infer(Shapes& s) const override {
    s.expect_bottoms(3, 4);
    s.expect_tops(1, 1);
    const HeadSizes sizes(s.bottom(0), s.bottom(1), s.bottom(2), p_.num_classes(), p_.share_location());
    const int64_t rows = sizes.images * most_in_image(sizes);
    if (constexpr int64_t kMostRows = 1 << 24; rows > kMostRows) {
      throw UserError("it could give {} detections in a batch, and may give at most {}", rows, kMostRows)
          .hint("set keep_top_k, or use a smaller batch");
    }
    s.set_top(0, {1, 1, rows, kDetectionWidth});
  }

  void forward(Forward& f) const override {
    const HeadSizes sizes(f.bottom(0).shape(), f.bottom(1).shape(), f.bottom(2).shape(), p_.num_classes(),
                          p_.share_location());
    const int64_t images = sizes.images, ranked = most_ranked(sizes), in_class = most_in_class(sizes);
    const Value all_boxes = BoxCoder(f.bottom(2), p_.code_type(), p_.variance_encoded_in_target())
                                .decode(offsets_by_location(f.bottom(0), sizes));

    // For each image and class.
    const Ranked best = top_k(candidates(f.bottom(1), sizes), ranked);
    const Value boxes = gather(all_boxes, 2, reshape(best.places, best.places.shape().append(1)));
    const Value kept = suppress(boxes, greater_equal(best.places, 0), in_class,
                                {p_.nms_param().nms_threshold(), p_.nms_param().eta()});

    // For each image, with the classes side by side.
    const Value scores = rows(where(less(kept, 0), kAbsentScore, gather(best.scores, 2, kept)), 1);
    const auto most = static_cast<float>(most_in_image(sizes));
    const Value is_found = mark_best(scores, f.constant(most));
    const Value places = top_k(where(is_found, 0, kAbsentScore), most_in_image(sizes)).places;
    const Value classes = floor((places + 0.5) / static_cast<double>(in_class));
    const Value ranks = classes * static_cast<double>(ranked) + gather(rows(kept, 1), 1, places);
    const auto by_row = [&](Value x) { return reshape(x, {places.shape().count(), 1}); };
    const Value found_boxes =
        gather(reshape(boxes, {images, sizes.classes * ranked, 4}), 1, reshape(ranks, ranks.shape().append(1)));
    const Value found = concat({by_row(broadcast(iota(places, places.shape(), 0), places.shape())), by_row(classes),
                                by_row(gather(scores, 1, places)), rows(found_boxes, 2)},
                               1);
    f.set_top(0, closed_up(found, sum(is_found, {1})));
  }
  void backward(Backward& /*b*/) const override {}
  LayerTraits traits() const override { return {.boxes = LayerTraits::Boxes::kDetections}; }

 private:
  static int64_t capped(int64_t count, int64_t limit) { return limit > 0 ? std::min(count, limit) : count; }
  int64_t most_ranked(const HeadSizes& sizes) const { return capped(sizes.priors, p_.nms_param().top_k()); }
  int64_t most_in_class(const HeadSizes& sizes) const { return capped(most_ranked(sizes), p_.keep_top_k()); }
  int64_t most_in_image(const HeadSizes& sizes) const {
    return capped(sizes.classes * most_in_class(sizes), p_.keep_top_k());
  }

  // The scores as [images, classes, priors], with those that cannot be detections absent.
  Value candidates(Value bottom, const HeadSizes& sizes) const {
    const Value scores = exact(permute(reshape(bottom, {sizes.images, sizes.priors, sizes.classes}), {0, 2, 1}));
    const bool keeps_none = p_.keep_top_k() == 0 || (p_.nms_param().has_top_k() && p_.nms_param().top_k() == 0);
    if (keeps_none) return constant(scores, kAbsentScore, scores.shape());
    Value counts = not_equal(iota(scores, scores.shape(), 1), p_.background_label_id());
    if (p_.has_confidence_threshold()) counts = counts * greater(scores, p_.confidence_threshold());
    return where(counts, scores, kAbsentScore);
  }

  // Each image has an equal share of `rows`, whose first counts[image] are real. This moves those to the front.
  static Value closed_up(Value rows, Value counts) {
    const int64_t images = counts.shape()[0], share = rows.shape()[0] / images;
    const Value others = iota(rows, {1, images}, 1), row = iota(rows, rows.shape(), 0);
    const Value ends = transpose(sum(transpose(counts) * less_equal(others, transpose(others)), {1}));
    const Value is_past = less_equal(ends, row);
    const Value source = row + sum(is_past * (static_cast<double>(share) - transpose(counts)), {1});
    const Value total = sum(counts);
    // If there is none at all, each image gets a row with only its number.
    const Value names_image =
        equal(total, 0) * less(row, static_cast<double>(images)) * equal(iota(rows, rows.shape(), 1), 0);
    return where(less(row, total), gather(rows, 0, source), where(names_image, row, kIdle));
  }

  caffe::DetectionOutputParameter p_;
};

class SavedDetectionOutput final : public DetectionOutput, public DetectionFiles {
 public:
  explicit SavedDetectionOutput(const LayerParameter& layer) : DetectionOutput(layer), DetectionFiles(layer) {}
};

[[maybe_unused]] const bool kRegistered = register_layer("DetectionOutput", [](const LayerParameter& layer) {
  return DetectionFiles::are_wanted(layer) ? construct_layer<SavedDetectionOutput>(layer)
                                           : construct_layer<DetectionOutput>(layer);
});

}  // namespace
}  // namespace cortado
