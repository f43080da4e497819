#pragma once

#include <string>

#include "backends/cuda/device.h"

namespace cortado::cuda {

// The kernels for one storage type and one size of head.
std::string attention_text(DType dtype, int head_size);

Launch prepare_attention(Device& device, const Operands& operands);

}  // namespace cortado::cuda
