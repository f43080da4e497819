#include "layers/box_fields.h"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "layers/field_checker.h"

namespace cortado {
namespace {

using ResizeFields = caffe::ResizeParameter;

constexpr int kMostTrials = 10'000;
constexpr float kMostExpansion = 100;

// The enums of a Resizing list their values in the schema's order, which counts from 1.
template <typename Own>
Own from_schema(int value) {
  return static_cast<Own>(value - 1);
}
template <typename Stored, typename Own>
Stored to_schema(Own value) {
  return static_cast<Stored>(static_cast<int>(value) + 1);
}

Distortion read_distortion(const LayerParameter& layer) {
  const caffe::DistortionParameter& p = layer.transform_param().distort_param();
  const FieldChecker check(layer, "transform_param.distort_param");
  const auto shift = [&](const std::string& name, float probability, float delta, float most) {
    return Distortion::Part{check.between(probability, name + "_prob", 0, 1),
                            -check.between(delta, name + "_delta", 0, most), delta};
  };
  const auto factor = [&](const std::string& name, float probability, float lower, float upper) {
    if (check.between(probability, name + "_prob", 0, 1) == 0) return Distortion::Part{};
    return Distortion::Part{probability, check.between(lower, name + "_lower", 0, 255),
                            check.between(upper, name + "_upper", lower, 255)};
  };
  return {shift("brightness", p.brightness_prob(), p.brightness_delta(), 255),
          factor("contrast", p.contrast_prob(), p.contrast_lower(), p.contrast_upper()),
          factor("saturation", p.saturation_prob(), p.saturation_lower(), p.saturation_upper()),
          shift("hue", p.hue_prob(), p.hue_delta(), 360),
          check.between(p.random_order_prob(), "random_order_prob", 0, 1)};
}

// Of several kinds of bound only the first counts, as in the fork.
void read_constraint(const caffe::SampleConstraint& p, WindowSampler& sampler) {
  using Measure = WindowSampler::Measure;
  const auto take = [&](Measure measure, bool has_least, float least, bool has_most, float most) {
    if (sampler.measure != Measure::kNone || (!has_least && !has_most)) return;
    sampler.measure = measure;
    sampler.least = least;
    sampler.most = has_most ? most : std::numeric_limits<float>::infinity();
  };
  take(Measure::kUnion, p.has_min_jaccard_overlap(), p.min_jaccard_overlap(), p.has_max_jaccard_overlap(),
       p.max_jaccard_overlap());
  take(Measure::kWindow, p.has_min_sample_coverage(), p.min_sample_coverage(), p.has_max_sample_coverage(),
       p.max_sample_coverage());
  take(Measure::kBox, p.has_min_object_coverage(), p.min_object_coverage(), p.has_max_object_coverage(),
       p.max_object_coverage());
}

WindowSampler read_sampler(const LayerParameter& layer, int index) {
  const caffe::BatchSampler& p = layer.annotated_data_param().batch_sampler(index);
  const FieldChecker check(layer, fmt::format("annotated_data_param.batch_sampler[{}]", index));
  WindowSampler sampler;
  sampler.min_scale = check.between(p.sampler().min_scale(), "sampler.min_scale", 1e-6F, 1);
  sampler.max_scale = check.between(p.sampler().max_scale(), "sampler.max_scale", sampler.min_scale, 1);
  sampler.min_aspect = check.between(p.sampler().min_aspect_ratio(), "sampler.min_aspect_ratio", 1e-6F, 1e6F);
  sampler.max_aspect =
      check.between(p.sampler().max_aspect_ratio(), "sampler.max_aspect_ratio", sampler.min_aspect, 1e6F);
  sampler.trials = static_cast<int>(check.between(p.max_trials(), "max_trials", 0, kMostTrials));
  sampler.enough = p.has_max_sample() ? static_cast<int>(std::min(p.max_sample(), p.max_trials())) : sampler.trials;
  read_constraint(p.sample_constraint(), sampler);
  return sampler;
}

}  // namespace

std::optional<Resizing> read_resizing(const LayerParameter& layer) {
  if (!layer.transform_param().has_resize_param()) return std::nullopt;
  const ResizeFields& p = layer.transform_param().resize_param();
  const FieldChecker check(layer, "transform_param.resize_param");
  Resizing resizing{.target = {static_cast<int>(check.between(p.height(), "height", 1, limits::kMaxImageSide)),
                               static_cast<int>(check.between(p.width(), "width", 1, limits::kMaxImageSide))},
                    .fit = from_schema<Resizing::Fit>(p.resize_mode()),
                    .border = from_schema<Resizing::Border>(p.pad_mode())};
  check.require(int64_t{p.height()} * p.width() <= limits::kMaxImagePixels, "height",
                fmt::format("times the width is more than {} pixels", limits::kMaxImagePixels));
  check.require(resizing.fit != Resizing::Fit::kCover || p.height_scale() == 0 || p.width_scale() == 0, "height_scale",
                "is not supported: Cortado's boxes are always fractions of their image");
  for (const float value : p.pad_value()) resizing.border_values.push_back(check.between(value, "pad_value", 0, 255));
  for (const int mode : p.interp_mode()) resizing.filters.push_back(from_schema<ResizeFilter>(mode));
  if (resizing.filters.empty()) resizing.filters.push_back(ResizeFilter::kLinear);
  return resizing;
}

void write_resizing(const Resizing& resizing, LayerParameter& layer) {
  ResizeFields& p = *layer.mutable_transform_param()->mutable_resize_param();
  p.set_resize_mode(to_schema<ResizeFields::Resize_mode>(resizing.fit));
  p.set_height(resizing.target.height);
  p.set_width(resizing.target.width);
  p.add_interp_mode(to_schema<ResizeFields::Interp_mode>(resizing.filters.at(0)));
  if (resizing.fit != Resizing::Fit::kInside) return;
  p.set_pad_mode(to_schema<ResizeFields::Pad_mode>(resizing.border));
  p.mutable_pad_value()->Add(resizing.border_values.begin(), resizing.border_values.end());
}

BoxTransform read_box_transform(const LayerParameter& layer) {
  const caffe::TransformationParameter& p = layer.transform_param();
  const FieldChecker check(layer, "transform_param");
  BoxTransform steps{.backdrop = {p.mean_value().begin(), p.mean_value().end()}, .resizing = read_resizing(layer)};
  // The mean is given in the order of the top, and is painted in that of the decoded image.
  if (p.channel_order() == caffe::TransformationParameter::RGB) std::ranges::reverse(steps.backdrop);
  if (p.has_distort_param()) steps.distortion = read_distortion(layer);
  if (p.has_expand_param()) {
    steps.expansion_probability = check.between(p.expand_param().prob(), "expand_param.prob", 0, 1);
    steps.max_expansion =
        check.between(p.expand_param().max_expand_ratio(), "expand_param.max_expand_ratio", 1, kMostExpansion);
    check.require(!p.has_mean_file() || steps.expansion_probability == 0, "mean_file",
                  "cannot fill the canvas of expand_param; give a mean_value for each channel");
  }
  for (int i = 0; i < layer.annotated_data_param().batch_sampler_size(); ++i) {
    if (layer.annotated_data_param().batch_sampler(i).use_original_image())
      steps.samplers.push_back(read_sampler(layer, i));
  }
  if (p.has_emit_constraint()) {
    steps.needs_centre = p.emit_constraint().emit_type() == caffe::EmitConstraint::CENTER;
    if (!steps.needs_centre) {
      steps.needs_share = check.between(p.emit_constraint().emit_overlap(), "emit_constraint.emit_overlap", 0, 1);
    }
  }
  return steps;
}

void refuse_box_fields(const LayerParameter& layer) {
  const caffe::TransformationParameter& p = layer.transform_param();
  const FieldChecker check(layer, "transform_param");
  const std::string complaint = "is only for AnnotatedData";
  check.require(!p.has_resize_param(), "resize_param",
                complaint + "; use shorter_side, or new_height and new_width, or resize while converting");
  check.require(!p.has_distort_param(), "distort_param", complaint + "; use color_jitter");
  check.require(!p.has_expand_param(), "expand_param", complaint);
  check.require(!p.has_emit_constraint(), "emit_constraint", complaint);
  check.require(p.crop_h() == 0 && p.crop_w() == 0, p.crop_h() > 0 ? "crop_h" : "crop_w",
                complaint + "; use crop_size");
}

}  // namespace cortado
