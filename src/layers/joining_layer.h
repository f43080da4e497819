#pragma once

#include "cortado/layer.h"

namespace cortado {

// Its passes run even if some of its bottoms have no elements. net/empty_blobs.h says what happens to other layers.
class JoiningLayer : public Layer {};

}  // namespace cortado
