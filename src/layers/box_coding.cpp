#include "layers/box_coding.h"

#include "layers/field_checker.h"

namespace cortado {
namespace {

using Codes = caffe::PriorBoxParameter;

Value first_pair(Value boxes) { return slice(boxes, -1, 0, 2); }
Value second_pair(Value boxes) { return slice(boxes, -1, 2, 4); }
Value sides_of(Value boxes) { return second_pair(boxes) - first_pair(boxes); }
Value centres_of(Value boxes) { return (first_pair(boxes) + second_pair(boxes)) * 0.5; }

}  // namespace

Value columns(Value matrix, int first, int count) { return slice(matrix, 1, first, first + count); }

Value column(Value matrix, int first) { return reshape(columns(matrix, first, 1), {matrix.shape()[0]}); }

HeadSizes::HeadSizes(const Shape& offsets, const Shape& scores, const Shape& prior_blob, int64_t class_count,
                     bool share_location)
    : classes(class_count), locations(share_location ? 1 : class_count) {
  constexpr const char* kOrder = "the bottoms are the offsets, the scores, and the priors";
  if (prior_blob.rank() < 3 || prior_blob[1] != 2 || prior_blob[2] % 4 != 0 ||
      prior_blob.count(3, prior_blob.rank()) != 1) {
    throw UserError("bottom 2 is {}, but P priors and their variances are 1 x 2 x 4P", prior_blob.to_string())
        .hint(fmt::format("{}; the tops of several PriorBox layers are concatenated along axis 2", kOrder));
  }
  if (offsets.rank() < 2 || scores.rank() < 2 || offsets[0] != scores[0]) {
    throw UserError("bottoms 0 ({}) and 1 ({}) must each have a row for each image", offsets.to_string(),
                    scores.to_string())
        .hint(kOrder);
  }
  images = offsets[0];
  priors = prior_blob[2] / 4;
  if (offsets.count() / images != priors * locations * 4) {
    throw UserError("{} priors need {} offsets for each image, but bottom 0 ({}) has {}", priors,
                    priors * locations * 4, offsets.to_string(), offsets.count() / images)
        .hint(fmt::format("each convolution that predicts offsets needs a num_output of {} times its priors in a cell",
                          locations * 4));
  }
  if (scores.count() / images != priors * classes) {
    throw UserError("{} priors and {} classes need {} scores for each image, but bottom 1 ({}) has {}", priors, classes,
                    priors * classes, scores.to_string(), scores.count() / images)
        .hint(
            "num_classes counts the background too, and each convolution that predicts scores needs a num_output of "
            "num_classes times its priors in a cell");
  }
}

Value offsets_by_location(Value bottom, const HeadSizes& sizes) {
  return exact(permute(reshape(bottom, {sizes.images, sizes.priors, sizes.locations, 4}), {0, 2, 1, 3}));
}

BoxCoder::BoxCoder(Value prior_blob, Code code, bool unit_variances) : code_(code), unit_variances_(unit_variances) {
  const Value first = slice(exact(prior_blob), 0, 0, 1);
  const Shape shape{prior_blob.shape()[2] / 4, 4};
  priors_ = reshape(slice(first, 1, 0, 1), shape);
  variances_ = reshape(slice(first, 1, 1, 2), shape);
}

Value BoxCoder::encode(Value boxes) const {
  const Value sides = sides_of(priors_);
  Value offsets = boxes - priors_;
  if (code_ == Codes::CORNER_SIZE) offsets = offsets / concat({sides, sides}, -1);
  if (code_ == Codes::CENTER_SIZE) {
    offsets = concat({(centres_of(boxes) - centres_of(priors_)) / sides, log(sides_of(boxes) / sides)}, -1);
  }
  return unit_variances_ ? offsets : offsets / variances_;
}

Value BoxCoder::decode(Value offsets) const {
  const Value sides = sides_of(priors_), moves = unit_variances_ ? offsets : offsets * variances_;
  if (code_ == Codes::CORNER) return priors_ + moves;
  if (code_ == Codes::CORNER_SIZE) return priors_ + moves * concat({sides, sides}, -1);
  const Value centres = first_pair(moves) * sides + centres_of(priors_);
  const Value halves = exp(second_pair(moves)) * sides * 0.5;
  return concat({centres - halves, centres + halves}, -1);
}

void LabelRows::check_shape(const Shape& shape, int bottom, int width) {
  if (shape.rank() == 4 && shape[3] == width && shape.count(0, 2) == 1) return;
  throw UserError("bottom {} is {}, and must be 1 x 1 x R x {}", bottom, shape.to_string(), width)
      .hint(width == kWidth ? "that is the second top of AnnotatedData, for a database of images with boxes"
                            : "that is the top of DetectionOutput");
}

LabelRows::LabelRows(Value bottom) {
  const Value all = rows(exact(bottom), -1);
  images = trunc(column(all, 0));
  classes = trunc(column(all, 1));
  boxes = columns(all, 3, 4);
  is_real = not_equal(images, -1);
  is_difficult = not_equal(column(all, 7), 0);
}

int64_t class_count(const LayerParameter& layer, const char* block, uint32_t num_classes) {
  constexpr uint32_t kMostClasses = 100'000;
  const FieldChecker check(layer, block);
  check.require(num_classes > 0, "num_classes", "must be given, and counts the background too");
  return check.between(num_classes, "num_classes", 1, kMostClasses);
}

void check_suppression(const LayerParameter& layer, const char* block, const caffe::NonMaximumSuppressionParameter& p) {
  const FieldChecker check(layer, block);
  check.require(p.nms_threshold() >= 0, "nms_param.nms_threshold", "must be at least 0");
  check.require(p.eta() > 0 && p.eta() <= 1, "nms_param.eta", "must be above 0 and at most 1");
}

}  // namespace cortado
