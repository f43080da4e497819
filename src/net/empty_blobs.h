#pragma once

#include <vector>

#include "net/net.h"

// A host layer may give a blob with an axis of size 0, such as no regions at all. The layers after it are not asked to
// handle that: their shapes follow from those for other sizes, and their work is left out.
namespace cortado {

bool has_empty(const std::vector<Shape>& shapes);

// The shapes with `size` in place of each 0.
std::vector<Shape> with_size_for_none(std::vector<Shape> shapes, int64_t size);

// A top's shape for a size of 0, from those for 1 and 2.
Shape shape_for_none(const Shape& for_one, const Shape& for_two);

// Whether the layer's passes are left out, so that its tops are empty or 0. Throws a UserError for a layer that can
// neither be left out nor run.
bool has_nothing_to_do(const NetLayer& layer, const std::vector<Shape>& bottoms, const std::vector<Shape>& tops);

}  // namespace cortado
