#include "cortado/shape.h"

#include "cortado/error.h"

namespace cortado {

int Shape::canonical_axis(int axis) const {
  if (axis < -rank() || axis >= rank()) {
    throw UserError("axis {} is out of range for a blob with {} axes ({})", axis, rank(), to_string());
  }
  return axis < 0 ? axis + rank() : axis;
}

int64_t Shape::count(int begin, int end) const {
  CORTADO_ASSERT(0 <= begin && begin <= end && end <= rank());
  int64_t product = 1;
  for (int axis = begin; axis < end; ++axis) {
    if (__builtin_mul_overflow(product, dims_[axis], &product)) product = INT64_MAX;
  }
  return product;
}

Shape Shape::sub(int begin, int end) const {
  CORTADO_ASSERT(0 <= begin && begin <= end && end <= rank());
  return Shape(dims().subspan(begin, end - begin));
}

std::pair<Shape, Shape> Shape::split_at(int axis) const {
  const int cut = canonical_axis(axis);
  return {sub(0, cut), sub(cut, rank())};
}

Shape Shape::with(int axis, int64_t size) const {
  Shape result = *this;
  result.dims_[canonical_axis(axis)] = size;
  return result;
}

Shape Shape::append(int64_t size) const { return append(Shape{size}); }

Shape Shape::append(const Shape& more) const {
  Shape result;
  result.dims_ = detail::PerAxis(dims_.size() + more.dims_.size());
  std::copy(more.dims_.begin(), more.dims_.end(), std::copy(dims_.begin(), dims_.end(), result.dims_.begin()));
  return result;
}

std::string Shape::to_string() const {
  if (rank() == 0) return "scalar";
  std::string text;
  for (const int64_t size : dims_) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

}  // namespace cortado
