#pragma once

#include "backends/cuda/device.h"

namespace cortado::cuda {

Launch prepare_recurrence(Device& device, const Operands& operands, bool tune);

}  // namespace cortado::cuda
