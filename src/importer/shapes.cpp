#include "importer/shapes.h"

#include <algorithm>
#include <numeric>

#include "cortado/error.h"

namespace cortado::importer {

Shape checked_shape(const Integers& dims) {
  if (dims.size() > Shape::kMaxAxes) throw UserError("a tensor has more than {} axes", Shape::kMaxAxes);
  Shape shape(dims);
  int64_t count = 1;
  for (const int64_t size : dims) {
    if (size < 0) throw UserError("a tensor has the impossible shape {}", shape.to_string());
    if (size > Shape::kMaxCount / count) {
      throw UserError("a tensor of {} is over the limit of {} elements", shape.to_string(), Shape::kMaxCount);
    }
    count *= std::max<int64_t>(size, 1);
  }
  return shape;
}

int checked_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) throw UserError("axis {} is out of range for a tensor with {} axes", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes checked_axes(const Integers& axes, int rank) {
  Axes checked;
  for (const int64_t given : axes) {
    const int axis = checked_axis(given, rank);
    if (std::ranges::count(checked, axis) > 0) throw UserError("axis {} is named twice", axis);
    checked.push_back(axis);
  }
  return checked;
}

int64_t checked_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) throw UserError("index {} is out of range for a size of {}", index, size);
  return index < 0 ? index + size : index;
}

Integers flat_indices(const Integers& indices, const Shape& shape) {
  Integers numbers(indices.size() / shape.rank());
  auto index = indices.begin();
  for (int64_t& number : numbers) {
    for (const int64_t size : shape.dims()) number = number * size + checked_index(*index++, size);
  }
  return numbers;
}

Axes axes_between(int begin, int end) {
  Axes axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Integers strides_of(const Shape& shape) {
  Integers strides(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] = shape.count(axis + 1, shape.rank());
  return strides;
}

Shape with_rank(const Shape& shape, int rank) {
  return Shape(Integers(std::max(rank - shape.rank(), 0), 1)).append(shape);
}

Shape without_axes(const Shape& shape, const Axes& axes) {
  Integers dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) dims.push_back(shape[axis]);
  }
  return Shape(dims);
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  Integers dims = with_rank(a, b.rank()).to_vector();
  const Shape other = with_rank(b, a.rank());
  for (int axis = 0; axis < other.rank(); ++axis) {
    if (dims[axis] == 1) dims[axis] = other[axis];
    if (other[axis] != 1 && other[axis] != dims[axis]) {
      throw UserError("the shapes {} and {} do not broadcast", a.to_string(), b.to_string());
    }
  }
  return checked_shape(dims);
}

}  // namespace cortado::importer
