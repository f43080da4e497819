#pragma once

#include "backends/cuda/depthwise/planar_design.h"
#include "backends/cuda/kernel_compiler.h"
#include "backends/cuda/operands.h"

namespace cortado::cuda::depthwise::planar {

Launch prepare(KernelCompiler& compiler, const kernels::ConvolutionOperands& c, const Design& design,
               std::byte* scratch);

}  // namespace cortado::cuda::depthwise::planar
