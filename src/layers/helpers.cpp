#include "layers/helpers.h"

namespace cortado {

std::vector<int> axis_range(int begin, int end) {
  std::vector<int> axes;
  for (int axis = begin; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Value scaled(Value x, double factor) { return factor == 1 ? x : x * factor; }

Value shifted(Value x, double offset) { return offset == 0 ? x : x + offset; }

Value accumulate(Value total, Value term) { return total ? total + term : term; }

Value normal_density(Value x) { return exp(x * x * -0.5) * 0.3989422804014327; }

Value keep_nan(Value x, Value y) { return where(equal(x, x), y, x); }

Value gather_planes(Value x, Value positions) {
  const auto planes = [](Value v) {
    const Shape& shape = v.shape();
    return reshape(v, {shape[0], shape[1], shape.count(2, 4)});
  };
  const Shape& shape = positions.shape();
  return reshape(gather(planes(x), 2, planes(positions)), shape);
}

Value pad_with(float number, Value x, int axis, int64_t before, int64_t after) {
  if (before == 0 && after == 0) return x;
  const Shape& shape = x.shape();
  std::vector<Value> pieces;
  if (before > 0) pieces.push_back(constant(x, number, shape.with(axis, before)));
  pieces.push_back(x);
  if (after > 0) pieces.push_back(constant(x, number, shape.with(axis, after)));
  return concat(pieces, axis);
}

Value log_softmax(Value scores, int axis) {
  const Value x = exact(scores), lowered = x - stop_gradient(max(x, {axis}));
  return lowered - log(sum(exp(lowered), {axis}));
}

void infer_same_shape(Shapes& s) {
  s.expect_bottoms(1, 1);
  s.expect_tops(1, 1);
  s.set_top(0, s.bottom(0));
}

Shape with_four_axes(Shape shape) {
  while (shape.rank() < 4) shape = shape.append(1);
  return shape;
}

void expect_positive(std::string_view field, int64_t value) {
  if (value <= 0) throw UserError("{} is {}, and must be at least 1", field, value);
}

const Shape& expect_axes(const Shapes& s, int bottom, int least) {
  const Shape& shape = s.bottom(bottom);
  if (shape.rank() < least) {
    throw UserError("bottom {} is {}, and must have at least {} {}", bottom, shape.to_string(), least,
                    least == 1 ? "axis" : "axes");
  }
  return shape;
}

const Shape& expect_clips(const Shapes& s, int bottom) {
  const Shape& shape = s.bottom(bottom);
  if (shape.rank() != 5) {
    throw UserError("bottom {} is {}, and must have the five axes N x C x length x H x W", bottom, shape.to_string());
  }
  return shape;
}

const Shape& expect_image(const Shapes& s, int bottom) {
  const Shape& shape = s.bottom(bottom);
  if (shape.rank() != 4) {
    throw UserError("bottom {} is {}, and must have the four axes N x C x H x W", bottom, shape.to_string());
  }
  return shape;
}

}  // namespace cortado
