#pragma once

#include "backends/backend.h"
#include "kernels/segment_rules.h"

namespace cortado {

// A SegmentOp's shapes and addresses, in the plain form that the kernels of all backends take.
kernels::SegmentOperands segment_operands(const Op& op, const BoundPlan& bound, std::span<std::byte> scratch);

}  // namespace cortado
