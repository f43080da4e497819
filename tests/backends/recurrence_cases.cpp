#include <cmath>
#include <optional>

#include "backends/reference.h"
#include "ir/recurrent_ops.h"

namespace cortado::op_table {
namespace {

using Cell = RecurrenceOp::Cell;

struct Sizes {
  int64_t steps, streams, units;
  Cell cell = Cell::kLstm;
  bool has_static_input = false;  // so that each stream has a bias of its own

  int64_t gates() const { return RecurrenceOp{cell}.gates(); }
};

struct Given {
  Tensor inputs, bias, weights, cont, first_hidden, first_cell, d_hidden;
};

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// The layer's equations in double, one stream after the other.
struct Unrolled {
  Numbers hidden, last_cell, d_inputs;

  Unrolled(const Sizes& s, const Given& given)
      : hidden(s.steps * s.streams * s.units), last_cell(given.first_cell.numbers()), d_inputs(given.inputs.numbers()) {
    for (int64_t stream = 0; stream < s.streams; ++stream) backward(s, given, stream, forward(s, given, stream));
  }

  // Leaves the gates' activations in `d_inputs`, and returns the cells before each step and after the last.
  std::vector<Numbers> forward(const Sizes& s, const Given& given, int64_t stream) {
    const int64_t units = s.units, width = s.gates() * units;
    const double *weights = given.weights.numbers().data(), *before = &given.first_hidden.numbers()[stream * units];
    const double* bias = &given.bias.numbers()[s.has_static_input ? stream * width : 0];
    double* cell = &last_cell[stream * units];
    std::vector<Numbers> cells = {Numbers(cell, cell + units)};
    for (int64_t row = stream; row < s.steps * s.streams; row += s.streams) {
      const double cont = given.cont.numbers()[row];
      double *a = &d_inputs[row * width], *h = &hidden[row * units];
      for (int64_t i = 0; i < width; ++i) {
        double sum = 0;
        for (int64_t j = 0; j < units; ++j) sum += weights[i * units + j] * before[j];
        sum = a[i] + bias[i] + cont * sum;
        a[i] = i < width - units ? sigmoid(sum) : std::tanh(sum);
      }
      for (int64_t i = 0; i < units; ++i) {
        if (s.cell == Cell::kLstm) cell[i] = cont * a[units + i] * cell[i] + a[i] * a[3 * units + i];
        h[i] = s.cell == Cell::kLstm ? a[2 * units + i] * std::tanh(cell[i]) : a[i];
      }
      cells.emplace_back(cell, cell + units);
      before = h;
    }
    return cells;
  }

  void backward(const Sizes& s, const Given& given, int64_t stream, const std::vector<Numbers>& cells) {
    const int64_t units = s.units, width = s.gates() * units;
    const double* weights = given.weights.numbers().data();
    Numbers through_weights(units), d_cell(units);
    for (int64_t time = s.steps - 1; time >= 0; --time) {
      const int64_t row = time * s.streams + stream;
      const double cont = given.cont.numbers()[row];
      double* a = &d_inputs[row * width];
      for (int64_t i = 0; i < units; ++i) {
        const double dh = given.d_hidden.numbers()[row * units + i] + through_weights[i];
        if (s.cell == Cell::kTanh) {
          a[i] = dh * (1 - a[i] * a[i]);
          continue;
        }
        const double in = a[i], forget = a[units + i], out = a[2 * units + i], candidate = a[3 * units + i];
        const double squashed = std::tanh(cells[time + 1][i]), dc = d_cell[i] + dh * out * (1 - squashed * squashed);
        a[i] = dc * candidate * in * (1 - in);
        a[units + i] = dc * cont * cells[time][i] * forget * (1 - forget);
        a[2 * units + i] = dh * squashed * out * (1 - out);
        a[3 * units + i] = dc * in * (1 - candidate * candidate);
        d_cell[i] = dc * cont * forget;
      }
      through_weights.assign(units, 0);
      double* sums = through_weights.data();
      for (int64_t i = 0; time > 0 && i < width; ++i) {
        for (int64_t j = 0; j < units; ++j) sums[j] += cont * a[i] * weights[i * units + j];
      }
    }
  }
};

void expect_recurrence(Trial& t, const Sizes& s, bool with_gradient) {
  const double reach = std::max(1 / std::sqrt(static_cast<double>(s.units)), 1.0 / 32);
  const Shape state{s.streams, s.units};
  const Given given = {t.matrix({s.steps, s.streams, s.gates(), s.units}),
                       t.input({{s.has_static_input ? s.streams : 1, s.gates(), s.units}}, between(-1, 1)),
                       t.input({{s.gates(), s.units, s.units}}, between(-reach, reach)),
                       t.input({{s.steps, s.streams}}, [](double uniform, int64_t) { return uniform < 0.2 ? 0 : 1; }),
                       t.input({state}, between(-1, 1)),
                       t.input({state}),
                       t.matrix(Shape{s.steps}.append(state), between(-1, 1))};
  std::vector<Value> first = {given.first_hidden.value};
  if (s.cell == Cell::kLstm) first.push_back(given.first_cell.value);
  const Recurrence recurrence(s.cell, given.inputs.value, given.bias.value, given.weights.value, given.cont.value,
                              first);

  std::optional<Unrolled> unrolled;
  const auto expect = [&](const char* name, Value value, Numbers Unrolled::*numbers,
                          const std::vector<Tensor>& sources) {
    Tensor tensor = as_product(t, t.derive(value, sources, [&] {
      if (!unrolled) unrolled.emplace(s, given);
      Reference reference{(*unrolled).*numbers, {}};
      // Each step rounds the state, which is about 1.
      for (const double number : reference.numbers) reference.scales.push_back(1 + std::abs(number));
      return reference;
    }));
    t.expect_output(name, tensor);
    return tensor;
  };
  const Tensor hidden = expect("hidden", recurrence.hidden(), &Unrolled::hidden, {});
  if (s.cell == Cell::kLstm) expect("last cell", recurrence.last_state()[1], &Unrolled::last_cell, {hidden});
  if (with_gradient) expect("d inputs", recurrence.input_gradient(given.d_hidden.value), &Unrolled::d_inputs, {hidden});
}

Case both_ways(const std::string& why, const Sizes& sizes) {
  return {why, [=](Trial& t) { expect_recurrence(t, sizes, true); }};
}

Case forward_only(const Sizes& sizes) {
  return {"nothing kept for a gradient", [=](Trial& t) { expect_recurrence(t, sizes, false); }};
}

}  // namespace

// The sizes are steps, streams and units. On a GPU, a team of blocks holds the weights.
std::vector<Case> recurrence_cases() {
  return {both_ways("odd units, and a static input", {9, 3, 21, Cell::kLstm, true}),
          both_ways("one step of one unit", {1, 1, 1}),
          both_ways("more streams than blocks", {3, 301, 16}),
          both_ways("teams whose last block is not full", {7, 5, 200}),
          both_ways("large teams, of several streams", {3, 19, 520}),
          both_ways("a plain cell", {8, 4, 40, Cell::kTanh}),
          both_ways("a plain cell in teams", {6, 3, 400, Cell::kTanh, true}),
          forward_only({5, 2, 168})};
}

// Hopper's kernel for many streams takes only LSTMs.
std::vector<Case> wide_recurrence_cases() {
  return {both_ways("odd units, and a static input", {9, 3, 21, Cell::kLstm, true}),
          both_ways("one step of one unit", {1, 1, 1}),
          both_ways("many streams in each chain", {4, 1501, 40}),
          both_ways("teams whose last block is not full", {7, 75, 200}),
          both_ways("more chunks than slots", {3, 9, 584}),
          forward_only({5, 2, 168})};
}

}  // namespace cortado::op_table
