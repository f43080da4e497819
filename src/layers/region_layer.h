#pragma once

#include "cortado/layer.h"

namespace cortado {

// Its second bottom has a row (image, x1, y1, x2, y2) for each region of its first, and so has its top.
class RegionLayer : public Layer {};

}  // namespace cortado
