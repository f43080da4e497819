// SSD's detections, around ONNX's NonMaxSuppression.

#include <algorithm>
#include <limits>

#include "layers/box_coding.h"
#include "onnx/layer_export.h"

namespace cortado::onnx {
namespace {

using Codes = caffe::PriorBoxParameter;

constexpr float kAbsent = -std::numeric_limits<float>::infinity();

Tensor reshaped(const Tensor& x, const Ints& sizes) { return op("Reshape", {x, x.graph->ints(sizes)}); }
Tensor whole(const Tensor& peer, int64_t number) { return peer.graph->ints({number}, {}); }
Tensor first_pair(const Tensor& boxes) { return slice(boxes, -1, 0, 2); }
Tensor second_pair(const Tensor& boxes) { return slice(boxes, -1, 2, 4); }
Tensor pick(const Tensor& x, const Tensor& places) {
  return op("GatherElements", {x, places}, {{"axis", int64_t{-1}}});
}

// The values and the places of the k greatest along the last axis. Of equal ones the first comes first.
std::vector<Tensor> greatest(const Tensor& x, int64_t k) {
  return x.graph->node("TopK", {x, x.graph->ints({k})}, {}, 2);
}

// Like `model`, with `values` at `places` of the last axis, and everything else absent.
Tensor only(const Tensor& model, const Tensor& places, const Tensor& values) {
  return op("ScatterElements", {filled(kAbsent, op("Shape", {model})), places, values}, {{"axis", int64_t{-1}}});
}

// One DetectionOutput layer, with N images, K classes and P priors.
class DetectionExport {
 public:
  explicit DetectionExport(const LayerExport& e)
      : e_(e),
        g_(e.graph()),
        p_(e.options().detection_output_param()),
        sizes_(e.bottom_shape(0), e.bottom_shape(1), e.bottom_shape(2), p_.num_classes(), p_.share_location()),
        in_class_(p_.nms_param().top_k() > 0 ? std::min<int64_t>(p_.nms_param().top_k(), sizes_.priors)
                                             : sizes_.priors) {}

  Tensor rows() const {
    const Tensor boxes = decode();
    return reshaped(or_image_numbers(best_rows(suppress(boxes, candidates()), boxes)), {1, 1, -1, 7});
  }

 private:
  // [N, P, 4], or [N * K, P, 4] where each class has its own.
  Tensor decode() const {
    const Tensor both = reshaped(slice(e_.bottom(2), 0, 0, 1), {2, sizes_.priors, 4});
    const Tensor priors = slice(both, 0, 0, 1), sides = second_pair(priors) - first_pair(priors);
    Tensor moves = e_.bottom(0);
    if (sizes_.locations > 1)
      moves = transpose(reshaped(moves, {-1, sizes_.priors, sizes_.locations, 4}), {0, 2, 1, 3});
    moves = reshaped(moves, {-1, sizes_.priors, 4});
    if (!p_.variance_encoded_in_target()) moves = moves * slice(both, 0, 1, 2);
    if (p_.code_type() == Codes::CORNER) return priors + moves;
    if (p_.code_type() == Codes::CORNER_SIZE) return priors + moves * concat({sides, sides}, 2);
    const Tensor centres = first_pair(moves) * sides + (first_pair(priors) + second_pair(priors)) * 0.5;
    const Tensor halves = op("Exp", {second_pair(moves)}) * sides * 0.5;
    return concat({centres - halves, centres + halves}, 2);
  }

  // The scores as [N, K, P], with those of the background and those past top_k absent.
  Tensor candidates() const {
    const bool keeps_none = p_.keep_top_k() == 0 || (p_.nms_param().has_top_k() && p_.nms_param().top_k() == 0);
    std::vector<float> bars(sizes_.classes);
    for (int64_t label = 0; label < sizes_.classes; ++label) {
      if (keeps_none || label == p_.background_label_id()) bars[label] = kAbsent;
    }
    const Tensor given = transpose(reshaped(e_.bottom(1), {-1, sizes_.priors, sizes_.classes}), {0, 2, 1});
    Tensor scores = given + g_.floats(bars, {sizes_.classes, 1});
    if (in_class_ == sizes_.priors) return scores;
    const std::vector<Tensor> best = greatest(scores, in_class_);
    return only(scores, best[1], best[0]);
  }

  // The scores as [N, K * P], with the suppressed ones absent.
  Tensor suppress(const Tensor& boxes, const Tensor& scores) const {
    // ONNX would swap the corners of a box that is inside out. Without an area it overlaps nothing, as it should.
    const Tensor upright = concat({first_pair(boxes), op("Max", {first_pair(boxes), second_pair(boxes)})}, 2);
    const int64_t classes = sizes_.classes / sizes_.locations;
    const float least = std::numeric_limits<float>::lowest();
    const Tensor chosen =
        op("NonMaxSuppression",
           {upright, reshaped(scores, {-1, classes, sizes_.priors}), g_.ints({in_class_}),
            g_.floats({std::min(p_.nms_param().nms_threshold(), 1.F)}, {1}),
            g_.floats({p_.has_confidence_threshold() ? std::max(p_.confidence_threshold(), least) : least}, {1})});
    const auto part = [&](int64_t i) { return gather(chosen, 1, whole(chosen, i)); };
    const Tensor places = (part(0) * whole(chosen, classes) + part(1)) * whole(chosen, sizes_.priors) + part(2);
    const Tensor flat = reshaped(scores, {-1});
    return reshaped(only(flat, places, gather(flat, 0, places)), {-1, sizes_.classes * sizes_.priors});
  }

  // [R, 7]: each image's best, by class and falling score.
  Tensor best_rows(const Tensor& scores, const Tensor& boxes) const {
    const int64_t all = sizes_.classes * in_class_;
    const int64_t most = p_.keep_top_k() > 0 ? std::min<int64_t>(p_.keep_top_k(), all) : all;
    const Tensor priors = whole(scores, sizes_.priors);
    const std::vector<Tensor> best = greatest(scores, most);
    const Tensor by_class = greatest(op("Neg", {cast(best[1] / priors, Type::kFloat)}), most)[1];
    const Tensor listed = reshaped(pick(best[0], by_class), {-1});
    const Tensor real = gather(op("NonZero", {op("Greater", {listed, g_.number(kAbsent)})}), 0, whole(scores, 0));
    const Tensor places = gather(reshaped(pick(best[1], by_class), {-1}), 0, real);
    const Tensor images = real / whole(scores, most), classes = places / priors;
    const Tensor of_box = images * whole(scores, sizes_.locations * sizes_.priors) +
                          (sizes_.locations > 1 ? places : places - classes * priors);
    return concat({unsqueeze(cast(images, Type::kFloat), {1}), unsqueeze(cast(classes, Type::kFloat), {1}),
                   unsqueeze(gather(listed, 0, real), {1}), gather(reshaped(boxes, {-1, 4}), 0, of_box)},
                  1);
  }

  // If there is no row at all, each image gets one with only its number.
  Tensor or_image_numbers(const Tensor& found) const {
    const auto length = [&](const Tensor& x) { return gather(op("Shape", {x}), 0, whole(x, 0)); };
    const Tensor count = length(e_.bottom(0)) * cast(op("Equal", {length(found), whole(found, 0)}), Type::kInt64);
    const Tensor numbers = unsqueeze(cast(op("Range", {whole(found, 0), count, whole(found, 1)}), Type::kFloat), {1});
    const Tensor rest = filled(-1, concat({unsqueeze(count, {0}), g_.ints({6})}, 0));
    return concat({found, concat({numbers, rest}, 1)}, 0);
  }

  const LayerExport& e_;
  GraphBuilder& g_;
  const caffe::DetectionOutputParameter& p_;
  HeadSizes sizes_;
  int64_t in_class_;  // how many of a class's scores are ranked
};

void detection_output(const LayerExport& e) {
  const caffe::NonMaximumSuppressionParameter& nms = e.options().detection_output_param().nms_param();
  if (nms.eta() < 1 && nms.nms_threshold() > 0.5F) {
    throw UserError("ONNX's NonMaxSuppression has one fixed threshold, so an eta below 1 cannot be exported");
  }
  if (e.layer().trims_lists) {
    throw UserError("its detections can be exported only as an output, which no other layer reads")
        .hint(kExportTheRestByHand);
  }
  e.set_top(DetectionExport(e).rows());
}

}  // namespace

Exporters detection_exporters() { return {{"DetectionOutput", detection_output}}; }

}  // namespace cortado::onnx
