#include "ir/view.h"

#include <algorithm>
#include <numeric>

#include "cortado/error.h"

namespace cortado {

AxisOrder row_major(int rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder channels_last(int rank) {
  AxisOrder order = row_major(rank);
  if (rank > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool View::is_dense(const AxisOrder& order) const { return strides == dense_view(buffer, shape, order).strides; }

int64_t View::footprint() const {
  int64_t count = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (strides[axis] != 0 || shape[axis] == 0) count *= shape[axis];
  }
  return count;
}

AxisOrder View::order(const AxisOrder& fallback) const {
  AxisOrder strided;
  strided.reserve(fallback.size());
  const auto is_outside = [&](int a, int b) { return strides[a] > strides[b]; };
  for (const int axis : fallback) {
    if (strides[axis] != 0) strided.insert(std::upper_bound(strided.begin(), strided.end(), axis, is_outside), axis);
  }
  AxisOrder result = fallback;
  auto next = strided.begin();
  for (int& axis : result) {
    if (strides[axis] != 0) axis = *next++;
  }
  return result;
}

View dense_view(BufferId buffer, const Shape& shape, const AxisOrder& order) {
  View view{buffer, 0, shape, Strides(shape.rank())};
  int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (shape[*axis] <= 1) continue;
    view.strides[*axis] = stride;
    stride *= shape[*axis];
  }
  return view;
}

View broadcast_view(const View& view, const Shape& shape) {
  const int extra = shape.rank() - view.shape.rank();
  CORTADO_ASSERT(extra >= 0);
  View result{view.buffer, view.offset, shape, Strides(shape.rank())};
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    CORTADO_ASSERT(view.shape[axis] == 1 || view.shape[axis] == shape[axis + extra]);
    result.strides[axis + extra] = view.strides[axis];
  }
  return result;
}

std::optional<View> reshape_view(const View& view, const Shape& shape) {
  CORTADO_ASSERT(shape.count() == view.shape.count());
  View result{view.buffer, view.offset, shape, Strides(shape.rank())};
  if (shape.count() == 0) return result;

  // From the innermost axis outwards, old axes join into a run of even steps until the next new axis divides it.
  int old_axis = view.shape.rank() - 1;
  int64_t run_size = 1;
  int64_t run_stride = 0;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (shape[axis] == 1) continue;
    for (; run_size % shape[axis] != 0; --old_axis) {
      if (view.shape[old_axis] == 1) continue;
      if (run_size == 1) run_stride = view.strides[old_axis];
      if (view.strides[old_axis] != run_stride * run_size) return std::nullopt;
      run_size *= view.shape[old_axis];
    }
    result.strides[axis] = run_stride;
    run_stride *= shape[axis];
    run_size /= shape[axis];
  }
  return result;
}

std::optional<View> compose_views(const View& reader, const View& writer, const View& other) {
  // Stretches of the writer's memory along which `other` takes even steps, outermost first.
  struct Stretch {
    int64_t size, writer_stride, other_stride;
    int64_t reach = 0;  // the highest position along it that the reader gets to
  };
  std::vector<Stretch> stretches;
  for (const int axis : writer.order(row_major(writer.shape.rank()))) {
    if (writer.strides[axis] == 0) continue;
    const Stretch inner{writer.shape[axis], writer.strides[axis], other.strides[axis]};
    if (!stretches.empty() && stretches.back().writer_stride == inner.writer_stride * inner.size &&
        stretches.back().other_stride == inner.other_stride * inner.size) {
      stretches.back() = {stretches.back().size * inner.size, inner.writer_stride, inner.other_stride};
    } else {
      stretches.push_back(inner);
    }
  }

  // Turns a distance in the writer's memory, taken `times` times, into one in other's.
  const auto translate = [&](int64_t distance, int64_t times) -> std::optional<int64_t> {
    int64_t translated = 0;
    for (Stretch& stretch : stretches) {
      const int64_t steps = distance / stretch.writer_stride;
      distance -= steps * stretch.writer_stride;
      translated += steps * stretch.other_stride;
      stretch.reach += steps * times;
      if (steps < 0 || stretch.reach >= stretch.size) return std::nullopt;
    }
    return distance == 0 ? std::optional(translated) : std::nullopt;
  };

  const auto start = translate(reader.offset - writer.offset, 1);
  if (!start) return std::nullopt;
  View result{other.buffer, other.offset + *start, reader.shape, reader.strides};
  for (int axis = 0; axis < reader.shape.rank(); ++axis) {
    const auto stride = translate(reader.strides[axis], reader.shape[axis] - 1);
    if (!stride) return std::nullopt;
    result.strides[axis] = *stride;
  }
  return result;
}

}  // namespace cortado
