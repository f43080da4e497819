// Operators that pick elements by their indices.

#include <algorithm>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

// The indices are within the axis, and stay one axis of the result.
Term gathered(Draft& draft, Term x, int axis, const Integers& indices) {
  const int64_t count = std::ssize(indices);
  if (x.constant) return draft.folder().take(*x.constant, axis, indices);
  const bool is_view = !x.layout.empty() || draft.step(x.blob).top != x.sample;
  const bool is_run =
      std::ranges::adjacent_find(indices, [](int64_t a, int64_t b) { return b != a + 1; }) == indices.end();
  // One index of a plain blob is left to the layer, which drops the axis.
  if (is_run && (count != 1 || is_view || x.sample[axis] == 1))
    return sliced(draft, x, axis, count > 0 ? indices[0] : 0, count);
  // A long list goes into the weights, where it does not swamp the net's text.
  constexpr int64_t kLongestList = 64, kLargestExact = 1 << 24;
  const bool is_listed = count <= kLongestList || x.sample[axis] > kLargestExact;
  const int list = is_listed ? -1 : draft.add_parameter(integer_constant({count}, indices));
  const auto [step, shift] = draft.apply("Gather", x, {axis}, x.sample.with(axis, count));
  step.layer.mutable_gather_param()->set_axis(axis + shift);
  if (is_listed) step.layer.mutable_gather_param()->mutable_index()->Add(indices.begin(), indices.end());
  if (!is_listed) step.bottoms.push_back(list);
  if (count == 1) step.top = without_axes(step.top, {axis + shift});
  return x;
}

// By indices that the model computes.
void look_up(Call& call, int axis) {
  Draft& draft = call.draft();
  const Term &data = call.input(0), &indices = call.input(1);
  if (draft.by_sample() && (!data.constant || axis > 0)) throw SamplesMeet();
  const Shape sample = data.sample.sub(0, axis).append(indices.sample).append(data.sample.sub(axis + 1, data.rank()));
  const int shift = draft.by_sample() && indices.rank() == 0 ? 1 : 0;
  const int table = data.constant ? draft.add_parameter(*data.constant) : draft.lay_out(data, data.sample);
  Step& step =
      draft.add("Gather", {table, draft.lay_out(indices, shifted(indices.sample, shift))}, shifted(sample, shift));
  if (axis != 0) step.layer.mutable_gather_param()->set_axis(axis);
  Term y = result_of(step, sample, indices);
  y.type = data.type;
  call.set_output(y);
}

void gather(Call& call) {
  const Shape from = call.input(0).shape();
  const int axis = checked_axis(call.integer("axis", 0), from.rank());
  if (!call.input(1).constant) return look_up(call, axis);
  Integers indices = call.integers_at(1, "indices");
  for (int64_t& index : indices) index = checked_index(index, from[axis]);
  call.set_output(reshaped(gathered(call.draft(), call.input(0), axis, indices),
                           from.sub(0, axis).append(call.input(1).sample).append(from.sub(axis + 1, from.rank()))));
}

void gather_nd(Call& call) {
  call.expect("batch_dims", 0);
  const Shape from = call.input(0).shape(), where = call.constant(1, "indices").shape;
  if (where[-1] < 1 || where[-1] > from.rank())
    throw UserError("its indices ({}) do not fit its data", where.to_string());
  const auto depth = static_cast<int>(where[-1]);
  const Shape outer = from.sub(0, depth), row = from.sub(depth, from.rank());
  const Term rows = reshaped(call.input(0), Shape{outer.count()}.append(row));
  const Term picked = gathered(call.draft(), rows, 0, flat_indices(call.integers_at(1, "indices"), outer));
  call.set_output(reshaped(picked, where.sub(0, where.rank() - 1).append(row)));
}

void gather_elements(Call& call) {
  const Shape from = call.input(0).shape(), to = call.constant(1, "indices").shape;
  const int axis = checked_axis(call.integer("axis", 0), from.rank());
  if (to.rank() != from.rank()) throw UserError("its indices ({}) do not fit its data", to.to_string());
  const Integers strides = strides_of(from), between = strides_of(to);
  Integers positions = call.integers_at(1, "indices");
  for (int64_t i = 0; i < std::ssize(positions); ++i) {
    int64_t position = 0;
    for (int a = 0; a < from.rank(); ++a) {
      position += checked_index(a == axis ? positions[i] : i / between[a] % to[a], from[a]) * strides[a];
    }
    positions[i] = position;
  }
  call.set_output(reshaped(gathered(call.draft(), reshaped(call.input(0), {from.count()}), 0, positions), to));
}

const RegisterOperators kGathers = {
    {"Gather", 2, gather}, {"GatherND", 2, gather_nd}, {"GatherElements", 2, gather_elements}};

}  // namespace
}  // namespace cortado::importer
