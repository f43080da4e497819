#pragma once

#include <optional>
#include <vector>

#include "importer/shapes.h"

// Exporters wrap much of a model in reshapes and transposes that cancel out. So these become no layers at first. They
// only change the order in which a tensor reads the elements of its blob.
namespace cortado::importer {

struct LayoutLoop {
  int64_t size = 1, stride = 1;
  auto operator<=>(const LayoutLoop& other) const = default;
};

// The nested loops, outermost first, that visit each element of a blob once. Empty for the blob's own order.
using Layout = std::vector<LayoutLoop>;

// The loops of each axis of a tensor. Nothing if an axis ends in the middle of a loop that it does not divide.
std::optional<std::vector<Layout>> split_by_axes(const Layout& layout, const Shape& shape);

// One after the other, with as few loops as give that order.
Layout join_axes(const std::vector<Layout>& axes);

// After a layer has changed the length of `axis`, which is one loop.
Layout resize_axis(std::vector<Layout> axes, int axis, int64_t size);

// A blob that is reshaped to `shape` and permuted by `order` has its elements in the order of the layout.
struct Permutation {
  Shape shape;
  Axes order;
};
// It keeps the axes of the blob apart where it can.
Permutation permutation_for(const Layout& layout, const Shape& blob);

}  // namespace cortado::importer
