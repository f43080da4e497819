#pragma once

#include <vector>

#include "cortado/shape.h"
#include "formats/caffe_fwd.h"

namespace cortado {

// The shape of each top of an Input, DummyData or MemoryData layer, as its options state them. Empty for other types,
// and for a layer that states none.
std::vector<Shape> declared_shapes(const caffe::LayerParameter& layer);

}  // namespace cortado
