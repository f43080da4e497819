#pragma once

#include "backends/backend.h"
#include "kernels/recurrence.h"

namespace cortado {

kernels::RecurrenceOperands recurrence_operands(const Op& op, const BoundPlan& bound);

}  // namespace cortado
