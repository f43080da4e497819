#pragma once

#include "backends/backend.h"
#include "kernels/regions.h"

namespace cortado {

// A RegionPoolOp's shapes and addresses, in the plain form that the kernels of all backends take.
kernels::RegionOperands region_operands(const Op& op, const BoundPlan& bound);

}  // namespace cortado
