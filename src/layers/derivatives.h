#pragma once

#include <vector>

#include "ir/tape.h"

// The derivative of each call of cortado/ops.h, said in such calls.
namespace cortado {

struct ResultGradients {
  // One for each result of a call, in its shape. A null one is zero.
  std::vector<Value> values;
  // They came through a choice, such as `where`, and are 0 wherever it fell the other way. The values that were not
  // chosen may be NaN or infinite, as in where(greater(x, 0), log(x), 0), and the gradient must stay 0 there.
  bool is_masked = false;
};

// False for a number, an index or a condition, and for the operands of a function that is flat, such as floor.
bool passes_gradient(const Call& call, size_t operand);
// Whether the call makes such a choice.
bool masks(const Call& call);

// For an operand that passes a gradient, in its shape; null if it is zero. Throws a UserError if there is no rule.
Value gradient_of_operand(const Call& call, size_t operand, const ResultGradients& gradients);

}  // namespace cortado
