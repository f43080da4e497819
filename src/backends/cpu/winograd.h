#pragma once

#include "backends/cpu/tasks.h"
#include "kernels/plain_convolution.h"
#include "memory/cpu_workspace.h"

namespace cortado::cpu {

// A 3 x 3 or 5 x 5 convolution in a quarter or a third of the multiplications (Lavin and Gray, 2016).
Task prepare_winograd_convolution(const kernels::ConvolutionOperands& p, bool row_major_weights,
                                  const WinogradPlan& plan, std::span<std::byte> scratch);

}  // namespace cortado::cpu
