#pragma once

#include "backends/cuda/device.h"

namespace cortado::cuda {

// A convolution as im2col and cuBLAS's products, or its data gradient as products and col2im, in as many parts as the
// scratch calls for. The columns are many times the size of x, so this pays only where the others lack a good kernel,
// as for large filters on volumes and for wide dilations. It applies no bias.
Family column_products_family(Device& device, const Operands& operands, int64_t scratch_limit);

}  // namespace cortado::cuda
