#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cortado/shape.h"

namespace cortado {

using BufferId = int;
constexpr BufferId kNoBuffer = -1;

// Axes from the outermost in memory to the innermost.
using AxisOrder = std::vector<int>;
AxisOrder row_major(int rank);
AxisOrder channels_last(int rank);

using Strides = detail::PerAxis;

// Elements of a buffer, seen as a tensor. Offset and strides count elements; an axis of size 1 has stride 0.
// A view of kNoBuffer is an index view: what it holds is the offset of each element.
struct View {
  BufferId buffer = kNoBuffer;
  int64_t offset = 0;
  Shape shape;
  Strides strides;

  bool is_index() const { return buffer == kNoBuffer; }
  // Whether the elements follow each other without gaps, with the axes in this order.
  bool is_dense(const AxisOrder& order) const;
  // How many different elements it reaches.
  int64_t footprint() const;
  // The axes by falling stride. Axes without a stride keep their place in `fallback`.
  AxisOrder order(const AxisOrder& fallback) const;

  bool operator==(const View& other) const = default;
};

View dense_view(BufferId buffer, const Shape& shape, const AxisOrder& order);
View broadcast_view(const View& view, const Shape& shape);
// Nothing if the strides do not allow it.
std::optional<View> reshape_view(const View& view, const Shape& shape);

// `reader` looks at elements that were written through `writer`, and `other` has the writer's shape. Returns the view
// that reaches, at each point of the reader, what `other` holds at the corresponding point of the writer; or nothing
// if strides cannot say that.
std::optional<View> compose_views(const View& reader, const View& writer, const View& other);

}  // namespace cortado
