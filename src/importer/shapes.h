#pragma once

#include <cstdint>
#include <vector>

#include "cortado/shape.h"

// ONNX's rules for shapes and axes. What a file gets wrong is a UserError with no place.
namespace cortado::importer {

using Integers = std::vector<int64_t>;
using Axes = std::vector<int>;

// Refuses negative sizes and those past the limits of a blob. A size of 0 is allowed.
Shape checked_shape(const Integers& dims);

// Negative axes and indices count from the end. A list may name an axis only once.
int checked_axis(int64_t axis, int rank);
Axes checked_axes(const Integers& axes, int rank);
int64_t checked_index(int64_t index, int64_t size);
// Each `shape.rank()` of the indices name one element. Gives the elements' numbers.
Integers flat_indices(const Integers& indices, const Shape& shape);
// begin, begin + 1, ... end - 1.
Axes axes_between(int begin, int end);

// In row-major order.
Integers strides_of(const Shape& shape);
// With 1s before it.
Shape with_rank(const Shape& shape, int rank);
Shape without_axes(const Shape& shape, const Axes& axes);
// By NumPy's rules.
Shape broadcast_shape(const Shape& a, const Shape& b);

}  // namespace cortado::importer
