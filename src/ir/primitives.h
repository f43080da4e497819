#pragma once

#include <string>
#include <vector>

#include "ir/builder.h"

// What the definitions of cortado/ops.h have in common.
namespace cortado {

// The layout of a tensor about which nothing else is known: images are channels-last.
AxisOrder default_order(int rank);
// The value's storage type, or f32 if that is an integer type.
DType float_type(Value value);
Shape broadcast_shapes(const Shape& a, const Shape& b);
// Sets the axes along which the value does not change to size 1.
Value compact(Value value);

// A MapOp that applies one function.
Value pointwise(Fn fn, const std::vector<Operand>& operands);

// The op whose first result is exactly `value`, not some other view of it; else null.
const Op* defining_op(Value value);
// What `value` is a copy of, in another layout or storage type; else `value`.
Value without_copies(Value value);

// Numbers as text, for Builder::emit's identity.
std::string join(const std::vector<int64_t>& numbers);

}  // namespace cortado
