// Operators that reduce axes to one value.

#include <algorithm>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

using Reduce = caffe::ReduceParameter;

Shape with_ones(Shape shape, const Axes& axes) {
  for (const int axis : axes) shape = shape.with(axis, 1);
  return shape;
}

// Joins the halves of each axis until one element is left.
Term folded(Draft& draft, const std::string& op, Term x, const Axes& axes) {
  for (const int axis : axes) {
    const int64_t size = x.sample[axis];
    if (size == 0) throw UserError("it reduces an empty axis");
    if (size == 1) continue;
    const int64_t half = size / 2;
    Term y = arithmetic(draft, op, sliced(draft, x, axis, 0, half), sliced(draft, x, axis, half, half));
    y = folded(draft, op, y, {axis});
    x = size % 2 == 0 ? y : arithmetic(draft, op, y, sliced(draft, x, axis, size - 1, 1));
  }
  return x;
}

}  // namespace

Term reduced(Draft& draft, Reduce::Operation operation, const Term& x, const Axes& axes, bool keep_axes) {
  if (axes.empty()) return x;
  if (!is_float(x.type) && (operation == Reduce::MEAN || (operation == Reduce::SUM && x.type != ElementType::kInt32 &&
                                                          x.type != ElementType::kInt64))) {
    throw UserError("Cortado computes in floats, and cannot import it for whole numbers of this type");
  }
  const Shape kept = with_ones(x.sample, axes);
  Term y = x;
  if (x.constant) {
    y = folded(draft, operation == Reduce::MAX ? "Max" : operation == Reduce::MIN ? "Min" : "Add", x, axes);
    const int64_t terms = x.sample.count() / std::max<int64_t>(kept.count(), 1);
    if (operation == Reduce::MEAN) y = arithmetic(draft, "Div", y, number_term(static_cast<double>(terms)));
  } else if (x.rank() == 4 && (axes == Axes{2, 3} || axes == Axes{3, 2}) && operation == Reduce::MEAN) {
    caffe::PoolingParameter& p = *draft.apply("Pooling", y, axes, kept).step.layer.mutable_pooling_param();
    p.set_pool(caffe::PoolingParameter::AVE);
    p.set_global_pooling(true);
  } else {
    const auto [step, shift] = draft.apply("Reduce", y, axes, kept);
    Reduce& p = *step.layer.mutable_reduce_param();
    p.set_operation(operation);
    for (const int axis : axes) p.add_axis(axis + shift);
    if (keep_axes) p.set_keep_dims(true);
    if (!keep_axes) step.top = shifted(without_axes(kept, axes), shift);
  }
  return keep_axes ? y : reshaped(y, without_axes(y.shape(), axes));
}

namespace {

Axes axes_of(Call& call) {
  const int rank = call.input(0).rank();
  const Axes axes = checked_axes(call.list("axes", 1).value_or(Integers()), rank);
  return call.flag("noop_with_empty_axes") || !axes.empty() ? axes : axes_between(0, rank);
}

// `before` and `after` are operators of one input, or empty.
Operator reduction(const std::string& name, Reduce::Operation operation, const std::string& before = "",
                   const std::string& after = "") {
  return {name, 2, [=](Call& call) {
            Draft& draft = call.draft();
            Term y = call.input(0);
            if (!before.empty()) y = before == "Square" ? arithmetic(draft, "Mul", y, y) : unary(draft, before, y);
            y = reduced(draft, operation, y, axes_of(call), call.flag("keepdims", true));
            if (!after.empty() && !is_float(y.type)) throw UserError("Cortado can import it only for floats");
            call.set_output(after.empty() ? y : unary(draft, after, y));
          }};
}

void log_sum_exp(Call& call) {
  Draft& draft = call.draft();
  const Term& x = call.input(0);
  if (!is_float(x.type)) throw UserError("Cortado can import it only for floats");
  const Axes axes = axes_of(call);
  const Term peak = reduced(draft, Reduce::MAX, x, axes);
  const Term sum = reduced(draft, Reduce::SUM, unary(draft, "Exp", arithmetic(draft, "Sub", x, peak)), axes);
  const Term y = arithmetic(draft, "Add", unary(draft, "Log", sum), peak);
  call.set_output(call.flag("keepdims", true) ? y : reshaped(y, without_axes(y.shape(), axes)));
}

void product(Call& call) {
  const Axes axes = axes_of(call);
  const Term y = folded(call.draft(), "Mul", call.constant(0, "data"), axes);
  call.set_output(call.flag("keepdims", true) ? y : reshaped(y, without_axes(y.shape(), axes)));
}

void pool_globally(Call& call, Reduce::Operation operation) {
  call.set_output(reduced(call.draft(), operation, call.input(0), axes_between(2, call.input(0).rank())));
}

// And ArgMin.
void arg_max(Call& call) {
  Draft& draft = call.draft();
  Term y = call.node().op == "ArgMin" ? unary(draft, "Neg", call.input(0)) : call.input(0);
  const int axis = checked_axis(call.integer("axis", 0), y.rank());
  const int64_t size = y.shape()[axis];
  // The layer gives the last of equal values, so for the first it searches from the other end.
  const bool reverses = !call.flag("select_last_index");
  if (reverses) y = sliced(draft, y, axis, size - 1, size, -1);
  const auto [step, shift] = draft.apply("ArgMax", y, {axis}, y.sample.with(axis, 1));
  step.layer.mutable_argmax_param()->set_axis(axis + shift);
  if (reverses) y = arithmetic(draft, "Sub", number_term(static_cast<double>(size - 1)), y);
  y.type = ElementType::kInt64;
  call.set_output(call.flag("keepdims", true) ? y : reshaped(y, without_axes(y.shape(), {axis})));
}

const RegisterOperators kReductions = {
    reduction("ReduceSum", Reduce::SUM),
    reduction("ReduceMean", Reduce::MEAN),
    reduction("ReduceMax", Reduce::MAX),
    reduction("ReduceMin", Reduce::MIN),
    reduction("ReduceL1", Reduce::SUM, "Abs"),
    reduction("ReduceL2", Reduce::SUM, "Square", "Sqrt"),
    reduction("ReduceSumSquare", Reduce::SUM, "Square"),
    reduction("ReduceLogSum", Reduce::SUM, "", "Log"),
    {"ReduceLogSumExp", 2, log_sum_exp},
    {"ReduceProd", 2, product},
    {"GlobalAveragePool", 1, [](Call& call) { pool_globally(call, Reduce::MEAN); }},
    {"GlobalMaxPool", 1, [](Call& call) { pool_globally(call, Reduce::MAX); }},
    {"ArgMax", 1, arg_max},
    {"ArgMin", 1, arg_max},
};

}  // namespace
}  // namespace cortado::importer
