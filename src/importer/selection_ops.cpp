// Operators that cut, join, repeat and pad.

#include <algorithm>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

void set_slice(caffe::LayerParameter& layer, int axis, int64_t first, int64_t count, int64_t step) {
  caffe::StridedSliceParameter& p = *layer.mutable_strided_slice_param();
  const int64_t end = first + (count - 1) * step + (step > 0 ? 1 : -1);
  p.add_axis(axis);
  p.add_begin(first);
  // An end of -1 would count from the other side.
  p.add_end(end < 0 ? -Shape::kMaxCount - 1 : end);
  if (step != 1) p.add_step(step);
}

}  // namespace

Term sliced(Draft& draft, const Term& x, int axis, int64_t first, int64_t count, int64_t step) {
  if (count <= 1) step = 1;
  if (count == x.shape()[axis] && step == 1) return x;
  if (count == 0) return draft.folder().cast(float_constant(x.shape().with(axis, 0), {}), x.type);
  if (x.constant) {
    Integers strides = strides_of(x.sample);
    const int64_t offset = first * strides[axis];
    strides[axis] *= step;
    return draft.folder().strided(*x.constant, x.sample.with(axis, count), offset, strides);
  }
  keep_samples_apart(x, {axis});
  const Shape sample = x.sample.with(axis, count);
  if (auto place = draft.locate(x, axis); place && (step == 1 || place->unit == 1)) {
    Step& slice = draft.add("StridedSlice", {x.blob}, draft.step(x.blob).top.with(place->axis, count * place->unit));
    set_slice(slice.layer, place->axis, first * place->unit, count * place->unit, step);
    Term y = result_of(slice, sample, x);
    y.layout = resize_axis(std::move(place->loops), axis, count);
    return y;
  }
  Term y = x;
  const auto [slice, shift] = draft.apply("StridedSlice", y, {axis}, sample);
  set_slice(slice.layer, axis + shift, first, count, step);
  return y;
}

Term padded(Draft& draft, const Term& x, const Integers& before, const Integers& after, float value,
            caffe::PadParameter::Mode mode) {
  Axes axes;
  Integers dims = x.sample.to_vector();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    keep_samples_apart(x, {axis});
    const auto [least, most] = std::minmax(before[axis], after[axis]);
    if (least <= -dims[axis] || most > Shape::kMaxCount) {
      throw UserError("pads of {} and {} do not fit a size of {}", before[axis], after[axis], dims[axis]);
    }
    dims[axis] += before[axis] + after[axis];
    axes.push_back(axis);
  }
  if (axes.empty()) return x;
  Term y = x;
  const auto [step, shift] = draft.apply("Pad", y, axes, checked_shape(dims));
  caffe::PadParameter& p = *step.layer.mutable_pad_param();
  if (mode != p.mode()) p.set_mode(mode);
  if (axes[0] + shift != p.axis()) p.set_axis(axes[0] + shift);
  for (int axis = axes[0]; axis < x.rank(); ++axis) {
    p.add_before(static_cast<int>(before[axis]));
    p.add_after(static_cast<int>(after[axis]));
  }
  if (value != 0 && mode == caffe::PadParameter::CONSTANT) p.set_value(value);
  return y;
}

namespace {

void slice(Call& call) {
  Term y = call.input(0);
  const auto starts = call.list("starts", 1), ends = call.list("ends", 2), named = call.list("axes", 3);
  if (!starts || !ends || std::ssize(*starts) > y.rank()) throw UserError("its starts and ends do not fit its input");
  const Axes axes = named ? checked_axes(*named, y.rank()) : axes_between(0, static_cast<int>(starts->size()));
  const Integers steps = call.has_input(4) ? call.integers_at(4, "steps") : Integers(axes.size(), 1);
  if (starts->size() != axes.size() || ends->size() != axes.size() || steps.size() != axes.size()) {
    throw UserError("its starts, ends, axes and steps differ in length");
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t size = y.shape()[axes[i]], step = std::clamp(steps[i], -Shape::kMaxCount, Shape::kMaxCount);
    if (step == 0) throw UserError("a step is 0");
    if (size == 0) continue;
    const auto clamped = [&](int64_t index, int64_t least) {
      return std::clamp(index < 0 ? index + size : index, least, step > 0 ? size : size - 1);
    };
    const int64_t first = clamped((*starts)[i], 0), end = clamped((*ends)[i], step > 0 ? 0 : -1);
    const int64_t count = std::max<int64_t>((end - first + step + (step > 0 ? -1 : 1)) / step, 0);
    y = sliced(call.draft(), y, axes[i], first, count, step);
  }
  call.set_output(y);
}

void split(Call& call) {
  Term x = call.input(0);
  x.opening.reset();
  const int axis = checked_axis(call.integer("axis", 0), x.rank());
  const int64_t size = x.shape()[axis], parts = std::ssize(call.node().outputs);
  call.expect("num_outputs", parts);
  const auto given = call.list("split", 1);
  if (given && std::ssize(*given) != parts) throw UserError("it has {} sizes for {} outputs", given->size(), parts);
  int64_t first = 0;
  for (int i = 0; i < parts; ++i) {
    const int64_t count = given ? (*given)[i] : std::min((size + parts - 1) / parts, size - first);
    if (count < 0 || count > size - first || (i + 1 == parts && count != size - first)) {
      throw UserError("its sizes do not add up to {}", size);
    }
    call.set_output(sliced(call.draft(), x, axis, first, count), i);
    first += count;
  }
}

void concat(Call& call) {
  Draft& draft = call.draft();
  const Term& first = call.input(0);
  const int axis = checked_axis(call.required<int64_t>("axis"), first.rank());
  std::vector<Term> pieces;
  int64_t length = 0;
  for (int i = 0; i < call.count_inputs(); ++i) {
    const Term& piece = call.input(i);
    if (piece.rank() != first.rank() || piece.shape().with(axis, 0) != first.shape().with(axis, 0) ||
        is_float(piece.type) != is_float(first.type)) {
      throw UserError("its inputs of {} and {} do not fit together", first.shape().to_string(),
                      piece.shape().to_string());
    }
    length += piece.shape()[axis];
    if (piece.shape()[axis] > 0) pieces.push_back(piece);
  }
  if (pieces.size() <= 1) return call.set_output(pieces.empty() ? first : pieces[0]);
  const Shape shape = checked_shape(first.shape().with(axis, length).to_vector());

  std::vector<Constant> constants;
  for (const Term& piece : pieces) {
    keep_samples_apart(piece, {axis});
    if (piece.constant) constants.push_back(*piece.constant);
  }
  if (constants.size() == pieces.size()) return call.set_output(draft.folder().concat(constants, axis, shape));

  const Operands operands = line_up(draft, pieces);
  const int shift = draft.by_sample() && axis == 0 ? 1 : 0;
  std::vector<int> bottoms;
  for (const Term& piece : operands.terms) bottoms.push_back(draft.lay_out(piece, shifted(piece.sample, shift)));
  const Shape sample = operands.terms[0].sample.with(axis, length);
  Step& step = draft.add("Concat", bottoms, shifted(sample, shift));
  if (axis + shift != 1) step.layer.mutable_concat_param()->set_axis(axis + shift);
  Term y = result_of(step, sample, first);
  y.batch = operands.batch;
  call.set_output(y);
}

void tile(Call& call) {
  Term y = call.input(0);
  const Integers& repeats = call.integers_at(1, "repeats");
  if (std::ssize(repeats) != y.rank()) throw UserError("it has {} repeats for {} axes", repeats.size(), y.rank());
  checked_shape(repeats);
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    const Shape from = y.sample, to = checked_shape(from.with(axis, from[axis] * repeats[axis]).to_vector());
    if (y.constant) {
      const Constant rows = y.constant->reshaped({from.count(0, axis), 1, from.count(axis, from.rank())});
      y = call.folder().broadcast(rows, rows.shape.with(1, repeats[axis])).reshaped(to);
      continue;
    }
    const auto [step, shift] = call.draft().apply("Tile", y, {axis}, to);
    step.layer.mutable_tile_param()->set_axis(axis + shift);
    step.layer.mutable_tile_param()->set_tiles(static_cast<int>(repeats[axis]));
  }
  call.set_output(y);
}

void pad(Call& call) {
  const Term& x = call.input(0);
  const std::string mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Axes axes = call.has_input(3) ? checked_axes(call.integers_at(3, "axes"), x.rank()) : axes_between(0, x.rank());
  const auto pads = call.list("pads", 1);
  if (!pads || pads->size() != 2 * axes.size()) throw UserError("it needs two pads for each of {} axes", axes.size());
  Integers before(x.rank()), after(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = (*pads)[i];
    after[axes[i]] = (*pads)[axes.size() + i];
  }
  const float value = call.has_input(2) ? call.number_at(2, "constant_value") : call.number("value", 0);
  call.set_output(padded(call.draft(), x, before, after, value,
                         mode == "reflect" ? caffe::PadParameter::REFLECT
                         : mode == "edge"  ? caffe::PadParameter::EDGE
                         : mode == "wrap"  ? caffe::PadParameter::WRAP
                                           : caffe::PadParameter::CONSTANT));
}

void expand(Call& call) {
  call.set_output(expanded(call.draft(), call.input(0), checked_shape(call.integers_at(1, "shape"))));
}

const RegisterOperators kSelections = {
    {"Slice", 5, slice}, {"Split", 2, split},   {"Concat", Operator::kAnyNumber, concat},
    {"Tile", 2, tile},   {"Expand", 2, expand}, {"Pad", 4, pad},
};

}  // namespace
}  // namespace cortado::importer
