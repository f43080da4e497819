#pragma once

#include <cstdint>

#include "layers/builtin.h"

// What SSD's layers share. The last axis of boxes holds x1, y1, x2, y2, and that of offsets their four codes.
namespace cortado {

// A row of detections is image, class, score and box.
constexpr int kDetectionWidth = 7;

// The column `first` of a matrix, or several, without the axis of a single one.
Value column(Value matrix, int first);
Value columns(Value matrix, int first, int count);

// The sizes of an SSD's head, from the bottoms offsets, scores and priors.
struct HeadSizes {
  // Refuses shapes that do not fit together.
  HeadSizes(const Shape& offsets, const Shape& scores, const Shape& priors, int64_t classes, bool share_location);

  int64_t images = 0, priors = 0, classes = 0;
  int64_t locations = 0;  // boxes for each prior: 1, or one for each class
};

// The bottom of offsets as [images, locations, priors, 4], in float32.
Value offsets_by_location(Value bottom, const HeadSizes& sizes);

// Turns boxes into offsets from the priors, and back. Operands are [..., priors, 4].
class BoxCoder {
 public:
  using Code = caffe::PriorBoxParameter::CodeType;

  // With `unit_variances`, offsets are not divided by the variances.
  BoxCoder(Value prior_blob, Code code, bool unit_variances);

  Value priors() const { return priors_; }        // [priors, 4]
  Value variances() const { return variances_; }  // the same
  Value encode(Value boxes) const;
  Value decode(Value offsets) const;

 private:
  Value priors_, variances_;
  Code code_;
  bool unit_variances_;
};

// The rows of AnnotatedData's labels. All are [R], but the boxes [R, 4].
struct LabelRows {
  static constexpr int kWidth = 8;

  // Refuses a bottom that has other rows.
  static void check_shape(const Shape& shape, int bottom, int width = kWidth);
  explicit LabelRows(Value bottom);

  Value is_real, images, classes, boxes, is_difficult;
};

// Refuses a num_classes that is missing or too large.
int64_t class_count(const LayerParameter& layer, const char* block, uint32_t num_classes);
// Refuses an nms_threshold below 0, and an eta outside (0, 1].
void check_suppression(const LayerParameter& layer, const char* block, const caffe::NonMaximumSuppressionParameter& p);

}  // namespace cortado
