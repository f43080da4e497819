#pragma once

#include <string>
#include <vector>

#include "importer/draft.h"

// What the translators of several operators are made of. Shapes and axes are the model's. Each folds constants where it
// can, and otherwise adds layers.
namespace cortado::importer {

// view_ops.cpp. These add no layer until one needs their result.
Term reshaped(const Term& x, const Shape& shape);
Term transposed(Draft& draft, const Term& x, const Axes& order);
Term with_last_axes_swapped(Draft& draft, const Term& x);

// broadcasting.cpp
struct Operands {
  std::vector<Term> terms;  // of one rank; constants are those of one sample
  BatchPlace batch;
};
Operands line_up(Draft& draft, const std::vector<Term>& terms);
// A layer whose bottoms broadcast to `sample`. It works along the last `own_axes` in a way of its own.
Term apply_broadcasting(Draft& draft, const std::string& type, const Operands& operands, const Shape& sample,
                        int own_axes = 0);
Term expanded(Draft& draft, const Term& x, const Shape& shape);

// selection_ops.cpp. The `count` indices from `first` on are within the axis.
Term sliced(Draft& draft, const Term& x, int axis, int64_t first, int64_t count, int64_t step = 1);
// `before` and `after` have an entry for each axis. Negative ones crop.
Term padded(Draft& draft, const Term& x, const Integers& before, const Integers& after, float value = 0,
            caffe::PadParameter::Mode mode = caffe::PadParameter::CONSTANT);

// arithmetic_ops.cpp. `op` is the name of both the operator and the layer.
Term arithmetic(Draft& draft, const std::string& op, const Term& a, const Term& b);
// Whether a constant that is added is a weight, and no mask.
bool is_trained_addend(const Constant& x);
Term selected(Draft& draft, const Term& condition, const Term& a, const Term& b);
// activation_ops.cpp. An operator without attributes.
Term unary(Draft& draft, const std::string& op, const Term& x);
Term truncated(Draft& draft, const Term& x);

// reduction_ops.cpp
Term reduced(Draft& draft, caffe::ReduceParameter::Operation operation, const Term& x, const Axes& axes,
             bool keep_axes = true);

// normalization_ops.cpp. Neither scales nor shifts, but both take up a product and a sum that follow.
Term layer_norm(Draft& draft, const Term& x, int axis, int axes, float eps);
Term group_norm(Draft& draft, const Term& x, int64_t groups, float eps);

// attention_ops.cpp
struct AttentionOperands {
  Term q, k, v;              // N x heads x T x D
  std::optional<Term> mask;  // is added to the scores
  double scale = 1;
  bool causal = false;
};
Term attention(Draft& draft, const AttentionOperands& operands);

}  // namespace cortado::importer
