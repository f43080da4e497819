#pragma once

#include <optional>
#include <vector>

#include "ir/program.h"

// What the rewrites share that move a MapOp into the product before it.
namespace cortado {

// By buffer: the op that reads it, if that is its only use; otherwise a negative number.
std::vector<int> only_readers(const Program& program);

// The dense vector behind a view that repeats state along all axes but `axis`.
std::optional<View> as_bias(const Program& program, const View& view, int axis);

}  // namespace cortado
