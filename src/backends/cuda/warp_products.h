#pragma once

#include <string>

#include "base/dtype.h"

namespace cortado::cuda {

// The text of warp_products.cuh for operands of this type, which the text before it must name Element.
std::string warp_products_text(DType dtype);

}  // namespace cortado::cuda
