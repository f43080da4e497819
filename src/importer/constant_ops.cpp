// Operators that give constants: those that read shapes, and those that exporters build masks and tables with.

#include <algorithm>
#include <cmath>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

Constant constant_of(Call& call) {
  if (const auto tensor = call.find<Constant>("value")) return *tensor;
  if (const auto one = call.find<float>("value_float")) return float_constant({}, {*one});
  if (const auto one = call.find<int64_t>("value_int")) return integer_constant({}, {*one});
  if (const auto list = call.find<std::vector<float>>("value_floats"))
    return float_constant({std::ssize(*list)}, *list);
  if (const auto list = call.find<Integers>("value_ints")) return integer_constant({std::ssize(*list)}, *list);
  throw UserError("its value is not a dense tensor of numbers");
}

void shape(Call& call) {
  const Shape all = call.input(0).shape();
  const auto clamped = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + all.rank() : axis, 0, all.rank()));
  };
  const int begin = clamped(call.integer("start", 0)), end = std::max(begin, clamped(call.integer("end", all.rank())));
  call.set_output(integer_constant({end - begin}, all.sub(begin, end).to_vector()));
}

void constant_of_shape(Call& call) {
  const Constant value = call.find<Constant>("value").value_or(float_constant({}, {0}));
  if (value.shape.count() != 1) throw UserError("its value must be one number");
  call.set_output(call.folder().broadcast(value.reshaped({}), checked_shape(call.integers_at(0, "input"))));
}

void range(Call& call) {
  call.pass_over("stash_type");
  const double start = call.number_at(0, "start"), limit = call.number_at(1, "limit"),
               delta = call.number_at(2, "delta");
  const double steps = std::ceil((limit - start) / delta);
  constexpr double kExact = 1 << 24;
  if (!(steps <= kExact && std::abs(start) <= kExact && std::abs(limit) <= kExact)) {
    throw UserError("the range from {} to {} in steps of {} is over the limit of {}", start, limit, delta, kExact);
  }
  const auto count = static_cast<int64_t>(std::max(steps, 0.0));
  call.folder().spend(count);
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(start + static_cast<double>(i) * delta);
  call.set_output(call.folder().cast(float_constant({count}, std::move(values)), call.input(0).type));
}

void scatter_nd(Call& call) {
  call.choice("reduction", {"none"});
  const Constant &data = call.constant(0, "data"), &updates = call.constant(2, "updates");
  const Shape& where = call.constant(1, "indices").shape;
  const Integers& indices = call.integers_at(1, "indices");
  const int64_t depth = where[-1];
  const int rank = data.shape.rank();
  if (depth < 1 || depth > rank || data.type != updates.type ||
      updates.shape != where.sub(0, where.rank() - 1).append(data.shape.sub(static_cast<int>(depth), rank))) {
    throw UserError("its indices ({}) and updates ({}) do not fit its data ({})", where.to_string(),
                    updates.shape.to_string(), data.shape.to_string());
  }
  // Each row of the result is picked from the rows of the data and of the updates, one after the other.
  const int64_t rows = data.shape.count(0, static_cast<int>(depth)),
                width = data.shape.count(static_cast<int>(depth), rank);
  const int64_t changes = std::ssize(indices) / depth;
  call.folder().spend(rows);
  Integers picks(rows);
  for (int64_t row = 0; row < rows; ++row) picks[row] = row;
  int64_t change = 0;
  for (const int64_t row : flat_indices(indices, data.shape.sub(0, static_cast<int>(depth))))
    picks[row] = rows + change++;
  const Constant both = call.folder().concat({data.reshaped({rows, width}), updates.reshaped({changes, width})}, 0,
                                             {rows + changes, width});
  call.set_output(call.folder().take(both, 0, picks).reshaped(data.shape));
}

void cumulative_sum(Call& call) {
  call.expect("exclusive", 0);
  call.expect("reverse", 0);
  const Constant& x = call.constant(0, "x");
  const Axes axes = checked_axes(call.integers_at(1, "axis"), x.shape.rank());
  if (axes.size() != 1) throw UserError("its input axis must be one number");
  const int axis = axes[0];
  const int64_t size = x.shape[axis];
  // Each round adds the sums that end `reach` elements earlier.
  Term y = x;
  for (int64_t reach = 1; reach < size; reach *= 2) {
    const Term rest = arithmetic(call.draft(), "Add", sliced(call.draft(), y, axis, reach, size - reach),
                                 sliced(call.draft(), y, axis, 0, size - reach));
    y = call.folder().concat({*sliced(call.draft(), y, axis, 0, reach).constant, *rest.constant}, axis, x.shape);
  }
  call.set_output(y);
}

// The mask is a constant, whatever it is applied to.
void triangle(Call& call) {
  const Term& x = call.input(0);
  const bool upper = call.flag("upper", true);
  const double diagonal = call.has_input(1) ? call.number_at(1, "k") : 0;
  const int64_t rows = x.shape()[-2], columns = x.shape()[-1];
  call.folder().spend(rows * columns);
  Integers keeps(rows * columns);
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int64_t offset = i % columns - i / columns;
    keeps[i] = (upper ? static_cast<double>(offset) >= diagonal : static_cast<double>(offset) <= diagonal) ? 1 : 0;
  }
  const Constant zero = call.folder().cast(float_constant({}, {0}), x.type);
  call.set_output(selected(call.draft(), integer_constant({rows, columns}, keeps, ElementType::kBool), x, zero));
}

const RegisterOperators kConstants = {
    {"Constant", 0, [](Call& call) { call.set_output(constant_of(call)); }},
    {"Shape", 1, shape},
    {"Size", 1, [](Call& call) { call.set_output(integer_constant({}, {call.input(0).shape().count()})); }},
    {"ConstantOfShape", 1, constant_of_shape},
    {"Range", 3, range},
    {"ScatterND", 3, scatter_nd},
    {"CumSum", 2, cumulative_sum},
    {"Trilu", 2, triangle},
};

}  // namespace
}  // namespace cortado::importer
