#pragma once

#include <cstddef>
#include <span>
#include <variant>

#include "backends/backend.h"
#include "kernels/selection.h"

namespace cortado {

// Each has `rows` rows of `length` items, and a team takes one row.
using SelectionKernel =
    std::variant<kernels::TopK, kernels::MarkBest, kernels::Suppress, kernels::MatchBoxes, kernels::NearestBoxes>;

SelectionKernel selection_kernel(const Op& op, const BoundPlan& bound, std::span<std::byte> scratch);

}  // namespace cortado
