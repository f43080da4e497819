#include "net/empty_blobs.h"

#include <algorithm>

#include "layers/joining_layer.h"
#include "net/hosted_layer.h"

namespace cortado {
namespace {

bool is_empty(const Shape& shape) { return shape.count() == 0; }

}  // namespace

bool has_empty(const std::vector<Shape>& shapes) { return std::ranges::any_of(shapes, is_empty); }

std::vector<Shape> with_size_for_none(std::vector<Shape> shapes, int64_t size) {
  for (Shape& shape : shapes) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 0) shape = shape.with(axis, size);
    }
  }
  return shapes;
}

Shape shape_for_none(const Shape& for_one, const Shape& for_two) {
  Shape shape;
  for (int axis = 0; axis < for_one.rank(); ++axis) {
    shape = shape.append(std::max<int64_t>(2 * for_one[axis] - for_two[axis], 0));
  }
  return shape;
}

bool has_nothing_to_do(const NetLayer& layer, const std::vector<Shape>& bottoms, const std::vector<Shape>& tops) {
  if (!has_empty(bottoms) || runs_on_host(layer)) return false;
  if (std::ranges::all_of(tops, is_empty) || std::ranges::all_of(bottoms, is_empty)) return true;
  if (dynamic_cast<const JoiningLayer*>(layer.layer.get()) != nullptr) return false;
  if (is_empty(bottoms[0]) && layer.layer->traits().role != LayerTraits::Role::kCompute) return true;
  const auto empty = std::ranges::find_if(bottoms, is_empty);
  throw UserError("bottom {} is {}, and it cannot compute its top from no values", empty - bottoms.begin(),
                  empty->to_string());
}

}  // namespace cortado
