// Operators that change only a tensor's shape, its order or its type.

#include <algorithm>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {

Term reshaped(const Term& x, const Shape& shape) {
  const Shape from = x.shape();
  if (checked_shape(shape.to_vector()).count() != from.count()) {
    throw UserError("a tensor of {} cannot take the shape {}", from.to_string(), shape.to_string());
  }
  if (x.constant) return x.constant->reshaped(shape);
  if (shape == from) return x;
  Term y = x;
  y.sample = shape;
  y.opening.reset();
  if (x.batch.axis < 0) return y;

  const int64_t between_samples = x.batch.inner * strides_of(from)[x.batch.axis];
  const Integers strides = strides_of(shape);
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (between_samples % strides[axis] != 0 || shape[axis] * strides[axis] % (between_samples * x.batch.size) != 0) {
      continue;
    }
    y.batch = {axis, x.batch.size, between_samples / strides[axis]};
    y.sample = shape.with(axis, shape[axis] / x.batch.size);
    return y;
  }
  throw SamplesMeet();
}

Term transposed(Draft& draft, const Term& x, const Axes& order) {
  if (x.constant) return draft.folder().transpose(*x.constant, order);
  Term y = x;
  y.opening.reset();
  auto loops = split_by_axes(x.layout, x.sample);
  if (!loops) {
    y.blob = draft.lay_out(x, x.sample);
    loops = split_by_axes({}, x.sample);
  }
  std::vector<Layout> moved;
  for (int axis = 0; axis < x.rank(); ++axis) {
    moved.push_back((*loops)[order[axis]]);
    y.sample = y.sample.with(axis, x.sample[order[axis]]);
    if (order[axis] == x.batch.axis) y.batch.axis = axis;
  }
  y.layout = join_axes(moved);
  return y;
}

Term with_last_axes_swapped(Draft& draft, const Term& x) {
  Axes order = axes_between(0, x.rank());
  std::swap(order[checked_axis(-2, x.rank())], order.back());
  return transposed(draft, x, order);
}

namespace {

void reshape(Call& call) {
  const Shape from = call.input(0).shape();
  const auto given = call.list("shape", 1);
  if (!given) throw UserError("it lacks its shape");
  Integers dims = *given;
  const bool copies_zeros = !call.flag("allowzero");
  int inferred = -1;
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] == 0 && copies_zeros) dims[axis] = from[axis];
    if (dims[axis] != -1 || inferred >= 0) continue;
    inferred = axis;
    dims[axis] = 1;
  }
  const int64_t known = checked_shape(dims).count();
  if (inferred >= 0 && known > 0) dims[inferred] = from.count() / known;
  call.set_output(reshaped(call.input(0), Shape(dims)));
}

void flatten(Call& call) {
  const Shape from = call.input(0).shape();
  const int64_t given = call.integer("axis", 1);
  const int axis = given == from.rank() ? from.rank() : checked_axis(given, from.rank());
  call.set_output(reshaped(call.input(0), {from.count(0, axis), from.count(axis, from.rank())}));
}

void squeeze(Call& call) {
  const Shape from = call.input(0).shape();
  Axes axes = checked_axes(call.list("axes", 1).value_or(Integers()), from.rank());
  if (axes.empty()) {
    axes = axes_between(0, from.rank());
    std::erase_if(axes, [&](int axis) { return from[axis] != 1; });
  }
  call.set_output(reshaped(call.input(0), without_axes(from, axes)));
}

void unsqueeze(Call& call) {
  Integers dims = call.input(0).shape().to_vector();
  const auto given = call.list("axes", 1);
  if (!given || given->size() > Shape::kMaxAxes) throw UserError("it needs a list of up to {} axes", Shape::kMaxAxes);
  Axes axes = checked_axes(*given, static_cast<int>(dims.size() + given->size()));
  std::ranges::sort(axes);
  for (const int axis : axes) dims.insert(dims.begin() + axis, 1);
  call.set_output(reshaped(call.input(0), Shape(dims)));
}

void transpose(Call& call) {
  const Term& x = call.input(0);
  Axes order = axes_between(0, x.rank());
  std::ranges::reverse(order);
  if (const auto given = call.find<Integers>("perm")) order = checked_axes(*given, x.rank());
  if (std::ssize(order) != x.rank()) throw UserError("its perm has {} axes, and its input {}", order.size(), x.rank());
  call.set_output(transposed(call.draft(), x, order));
}

// DepthToSpace and SpaceToDepth.
void move_blocks(Call& call, bool to_space) {
  const Shape s = call.input(0).shape();
  const int64_t b = call.required<int64_t>("blocksize");
  if (s.rank() != 4 || b < 1 || b > UINT16_MAX) throw UserError("it cannot move blocks of {} in {}", b, s.to_string());
  const bool blocks_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  const auto moved = [&](const Shape& split, const Axes& order, const Shape& joined) {
    call.set_output(reshaped(transposed(call.draft(), reshaped(call.input(0), split), order), joined));
  };
  if (!to_space) {
    return moved({s[0], s[1], s[2] / b, b, s[3] / b, b}, blocks_first ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4},
                 {s[0], s[1] * b * b, s[2] / b, s[3] / b});
  }
  const int64_t c = s[1] / (b * b);
  const Shape joined{s[0], c, s[2] * b, s[3] * b};
  if (blocks_first) return moved({s[0], b, b, c, s[2], s[3]}, {0, 3, 4, 1, 5, 2}, joined);
  moved({s[0], c, b, b, s[2], s[3]}, {0, 1, 4, 2, 5, 3}, joined);
}

void identity(Call& call) {
  Term y = call.input(0);
  // PyTorch stores equal weights once, and names the others so. They are not tied.
  if (y.constant && !y.constant->name.empty()) y.constant->name = call.node().outputs[0];
  call.set_output(y);
}

// Every blob holds floats, so a cast has work to do only where it rounds.
void cast(Call& call, ElementType type) {
  // These are about floats of 8 bits.
  call.pass_over("saturate");
  call.pass_over("round_mode");
  Term y = call.input(0);
  if (y.type == type) return call.set_output(y);
  if ((type == ElementType::kHalf || type == ElementType::kBfloat16) && !call.graph().has_narrow_floats) {
    throw UserError("Cortado cannot round to floats of 16 bits within a net")
        .hint("export the model in float32; --precision chooses how it runs");
  }
  if (y.constant) return call.set_output(call.folder().cast(*y.constant, type));

  Draft& draft = call.draft();
  const Term zero = number_term(0);
  if (type == ElementType::kBool) {
    y = arithmetic(draft, "Equal", arithmetic(draft, "Equal", y, zero), zero);
  } else if (!is_float(type) && y.type != ElementType::kBool) {
    if (type != ElementType::kInt32 && type != ElementType::kInt64) {
      throw UserError("Cortado cannot cast to a type in which numbers wrap around");
    }
    if (is_float(y.type)) y = truncated(draft, y);
  }
  y.type = type;
  call.set_output(y);
}

const RegisterOperators kViews = {
    {"Reshape", 2, reshape},
    {"Flatten", 1, flatten},
    {"Squeeze", 2, squeeze},
    {"Unsqueeze", 2, unsqueeze},
    {"Transpose", 1, transpose},
    {"DepthToSpace", 1, [](Call& call) { move_blocks(call, true); }},
    {"SpaceToDepth", 1, [](Call& call) { move_blocks(call, false); }},
    {"Identity", 1, identity},
    {"Cast", 1, [](Call& call) { cast(call, element_type(call.required<int64_t>("to"))); }},
    {"CastLike", 2, [](Call& call) { cast(call, call.input(1).type); }},
};

}  // namespace
}  // namespace cortado::importer
