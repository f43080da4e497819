// Brings several tensors into one layer, with their samples in step.

#include <algorithm>

#include "cortado/error.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

// A constant that spans the batch, such as an expanded class token, must be the same for each sample.
Constant for_one_sample(Folder& folder, const Constant& x, const BatchPlace& batch) {
  const int64_t size = x.shape[batch.axis];
  if (size == 1) return x;
  if (size % (batch.size * batch.inner) != 0 || x.shape.count() == 0) throw SamplesMeet();
  const int64_t inner = batch.inner * strides_of(x.shape)[batch.axis];
  const Constant split = x.reshaped({x.shape.count() / (batch.size * inner), batch.size, inner});
  const Constant first = folder.take(split, 1, {0});
  if (!have_same_values(folder.broadcast(first, split.shape), split)) throw SamplesMeet();
  return first.reshaped(x.shape.with(batch.axis, size / batch.size));
}

}  // namespace

Operands line_up(Draft& draft, const std::vector<Term>& terms) {
  const int rank = std::ranges::max(terms, {}, &Term::rank).rank();
  Operands operands;
  for (const Term& term : terms) {
    const Term& x = operands.terms.emplace_back(reshaped(term, with_rank(term.shape(), rank)));
    if (x.batch.axis < 0) continue;
    if (operands.batch.axis >= 0 && operands.batch != x.batch) throw SamplesMeet();
    operands.batch = x.batch;
  }
  if (operands.batch.axis < 0) return operands;
  for (Term& x : operands.terms) {
    if (x.constant) x = for_one_sample(draft.folder(), *x.constant, operands.batch);
    if (!x.constant && x.batch.axis < 0 && x.sample[operands.batch.axis] != 1) throw SamplesMeet();
  }
  return operands;
}

Term apply_broadcasting(Draft& draft, const std::string& type, const Operands& operands, const Shape& sample,
                        int own_axes) {
  if (operands.batch.axis >= sample.rank() - own_axes) throw SamplesMeet();
  // The first axis can double as the batch if all blobs have it in full, and no constant varies along it.
  const auto shares_first_axis = [&](const Term& x) { return x.sample[0] == (x.constant ? 1 : sample[0]); };
  const bool has_blob = std::ranges::any_of(operands.terms, [](const Term& x) { return !x.constant; });
  const bool is_joined = has_blob && sample.rank() > own_axes && std::ranges::all_of(operands.terms, shares_first_axis);
  const int shift = draft.by_sample() && !is_joined ? 1 : 0;

  std::vector<int> bottoms;
  for (const Term& x : operands.terms) {
    bottoms.push_back(x.constant && has_blob ? draft.add_parameter(*x.constant)
                                             : draft.lay_out(x, shifted(x.sample, shift)));
  }
  Term result = result_of(draft.add(type, bottoms, shifted(sample, shift)), sample, operands.terms.back());
  result.batch = operands.batch;
  return result;
}

Term expanded(Draft& draft, const Term& x, const Shape& shape) {
  const Shape to = broadcast_shape(x.shape(), shape);
  if (x.constant) return draft.folder().broadcast(*x.constant, to);
  Term y = reshaped(x, with_rank(x.shape(), to.rank()));
  const Shape from = y.shape();
  Axes axes = axes_between(0, to.rank());
  std::erase_if(axes, [&](int axis) { return from[axis] == to[axis]; });
  if (axes.empty()) return y;

  Shape sample = y.sample, sizes = with_rank({}, to.rank());
  for (const int axis : axes) {
    sample = sample.with(axis, to[axis]);
    sizes = sizes.with(axis, to[axis]);
  }
  const auto [step, shift] = draft.apply("Expand", y, axes, sample);
  for (const int64_t size : shifted(sizes, shift).to_vector()) {
    step.layer.mutable_expand_param()->mutable_shape()->add_dim(size);
  }
  return y;
}

}  // namespace cortado::importer
