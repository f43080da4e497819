#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/builder.h"

// Reads back how a Builder's value came about, as far as that is arithmetic with numbers that are one for each channel.
namespace cortado {

// Whether it is a number, or changes only along axis 1.
bool is_per_channel(const Operand& operand);

struct Arithmetic {
  Fn fn;
  Operand a, b;
};
// The sum, difference or product that `value` is, copies apart.
std::optional<Arithmetic> arithmetic_behind(Value value);

// A sum of tensors times factors, and an offset. Factors and offset have the shape 1 x C x 1...
struct LinearForm {
  struct Term {
    Value tensor, factor;
  };
  std::vector<Term> terms;
  Value offset;
};
// `value` in that form, taken apart just far enough to bring the tensors for which `is_sought` holds into terms of
// their own. Nothing if it has none.
std::optional<LinearForm> as_linear_form(Value value, const std::function<bool(Value)>& is_sought);

}  // namespace cortado
