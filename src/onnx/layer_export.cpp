#include "onnx/layer_export.h"

#include <algorithm>

namespace cortado::onnx {

Tensor LayerExport::param(int i, const Shape& shape) const {
  return graph().floats(std::move(blobs_.at(i).data), shape, fmt::format("blob{}", i));
}

Tensor LayerExport::per_channel(std::vector<float> values) const {
  Shape shape{std::ssize(values)};
  while (shape.rank() < bottom_shape().rank() - 1) shape = shape.append(1);
  return graph().floats(std::move(values), shape);
}

Tensor LayerExport::find_size(const Dim& dim) const {
  if (!dim.is_free()) return graph().ints({dim.size()});
  for (int i = 0; i < num_bottoms(); ++i) {
    const Dims& dims = bottom_dims(i);
    const int64_t axis = std::find(dims.begin(), dims.end(), dim) - dims.begin();
    if (bottom(i) && axis < std::ssize(dims)) return slice(op("Shape", {bottom(i)}), 0, axis, axis + 1);
  }
  return {};
}

Tensor LayerExport::size_of(const Dim& dim) const {
  Tensor size = find_size(dim);
  if (!size) throw UserError("its shapes depend on the free axes in a way that cannot be exported");
  return size;
}

Tensor LayerExport::shape_of(const Dims& dims) const {
  if (!product(dims).is_free()) {
    Ints sizes;
    for (const Dim& dim : dims) sizes.push_back(dim.size());
    return graph().ints(sizes);
  }
  std::vector<Tensor> sizes;
  for (const Dim& dim : dims) sizes.push_back(size_of(dim));
  return concat(sizes, 0);
}

// ONNX's Reshape copies an axis for a 0 and infers one for a -1. Sizes are computed only where that is not enough.
Tensor LayerExport::reshape(const Tensor& x, const Dims& from, const Dims& to) const {
  if (from == to) return x;
  const auto is_free = [](const Dim& dim) { return dim.is_free(); };
  const bool may_copy = std::count_if(to.begin(), to.end(), is_free) > 1;
  Ints sizes;
  for (size_t i = 0; i < to.size(); ++i) {
    sizes.push_back(!to[i].is_free() ? to[i].size() : may_copy && i < from.size() && from[i] == to[i] ? 0 : -1);
  }
  if (std::count(sizes.begin(), sizes.end(), -1) <= 1) return op("Reshape", {x, graph().ints(sizes)});

  std::vector<Tensor> computed;
  bool inferred = false;
  for (const Dim& dim : to) {
    const Tensor size = inferred ? size_of(dim) : find_size(dim);
    inferred = inferred || !size;
    computed.push_back(size ? size : graph().ints({-1}));
  }
  return op("Reshape", {x, concat(computed, 0)});
}

}  // namespace cortado::onnx
