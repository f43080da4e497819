#pragma once

#include "backends/cpu/tasks.h"
#include "kernels/plain_convolution.h"

namespace cortado::cpu {

// For the filters that ir/direct_method.h names. It takes no scratch memory, and the number of threads does not change
// the order of its sums.
Task prepare_depthwise_weight_gradient(const kernels::ConvolutionOperands& p);

}  // namespace cortado::cpu
