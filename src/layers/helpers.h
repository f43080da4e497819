#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "cortado/layer.h"

// Small expressions that several families of layers use.
namespace cortado {

// begin, begin + 1, ... end - 1.
std::vector<int> axis_range(int begin, int end);

// These leave out an operation that would change nothing.
Value scaled(Value x, double factor);
Value shifted(Value x, double offset);
// A null `total` counts as zero.
Value accumulate(Value total, Value term);

// The derivative of normal_cdf.
Value normal_density(Value x);

// y, but NaN where x is. For a y that comes from comparisons of x, which would hide a NaN.
Value keep_nan(Value x, Value y);

// x[n, c] at the given positions, each row * width + column. The result has the shape of `positions`.
Value gather_planes(Value x, Value positions);

// x with a number before and after it along one axis.
Value pad_with(float number, Value x, int axis, int64_t before, int64_t after);
inline Value pad_with_zeros(Value x, int axis, int64_t before, int64_t after) {
  return pad_with(0, x, axis, before, after);
}

// The logarithm of a softmax, in float32. It neither overflows nor loses small probabilities.
Value log_softmax(Value scores, int axis);

// Refuses a layer that has not exactly one bottom and one top, and gives the top the bottom's shape.
void infer_same_shape(Shapes& s);
// With 1s after it up to four axes: the top of a Caffe layer that asks its bottom for num, channels, height and width.
Shape with_four_axes(Shape shape);
void expect_positive(std::string_view field, int64_t value);
// These return the bottom's shape.
const Shape& expect_axes(const Shapes& s, int bottom, int least);
const Shape& expect_image(const Shapes& s, int bottom);
const Shape& expect_clips(const Shapes& s, int bottom);

}  // namespace cortado
