#include "importer/layout.h"

#include <algorithm>
#include <functional>

namespace cortado::importer {

std::optional<std::vector<Layout>> split_by_axes(const Layout& layout, const Shape& shape) {
  Layout loops = layout.empty() ? Layout{{shape.count(), 1}} : layout;
  auto loop = loops.begin();
  std::vector<Layout> axes;
  for (int64_t left : shape.dims()) {
    axes.emplace_back();
    while (left > 1) {
      const int64_t part = std::min(left, loop->size);
      if (left % part != 0 || loop->size % part != 0) return std::nullopt;
      left /= part;
      loop->size /= part;
      axes.back().push_back({part, loop->stride * loop->size});
      if (loop->size == 1) ++loop;
    }
  }
  return axes;
}

Layout join_axes(const std::vector<Layout>& axes) {
  Layout joined;
  for (const Layout& axis : axes) {
    for (const LayoutLoop& loop : axis) {
      if (loop.size == 1) continue;
      if (!joined.empty() && joined.back().stride == loop.size * loop.stride) {
        joined.back() = {joined.back().size * loop.size, loop.stride};
      } else {
        joined.push_back(loop);
      }
    }
  }
  return joined.size() > 1 ? joined : Layout();
}

Layout resize_axis(std::vector<Layout> axes, int axis, int64_t size) {
  const LayoutLoop old = axes[axis][0];
  for (Layout& loops : axes) {
    for (LayoutLoop& loop : loops) {
      if (loop.stride > old.stride) loop.stride = loop.stride / old.size * size;
    }
  }
  axes[axis][0].size = size;
  return join_axes(axes);
}

Permutation permutation_for(const Layout& layout, const Shape& blob) {
  Layout loops;
  for (LayoutLoop loop : layout) {
    for (const int64_t stride : strides_of(blob)) {
      const int64_t span = loop.size * loop.stride;
      if (stride <= loop.stride || stride >= span || stride % loop.stride != 0 || span % stride != 0) continue;
      loops.push_back({span / stride, stride});
      loop.size = stride / loop.stride;
    }
    loops.push_back(loop);
  }
  Layout stored = loops;
  std::ranges::sort(stored, std::greater(), &LayoutLoop::stride);
  Permutation permutation;
  for (size_t i = 0; i < loops.size(); ++i) {
    permutation.shape = permutation.shape.append(stored[i].size);
    permutation.order.push_back(static_cast<int>(std::ranges::find(stored, loops[i]) - stored.begin()));
  }
  return permutation;
}

}  // namespace cortado::importer
