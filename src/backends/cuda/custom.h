#pragma once

#include "backends/cuda/operands.h"

namespace cortado::cuda {

// A plug-in's own launcher; or, if it has none, its host function between copies, which no graph can hold.
Launch prepare(const CustomOp& custom, const Operands& operands);

}  // namespace cortado::cuda
