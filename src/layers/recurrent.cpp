// Recurrent layers, unrolled over time. Products that do not depend on the last step are made once for all steps.

#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// One step of an LSTM. Along their last axis, the gates' inputs are those of i, f, o and g.
class LstmCell {
 public:
  LstmCell(Value inputs, Value last_cell, Value cont) : last_cell_(last_cell), cont_(cont) {
    const int axis = inputs.shape().rank() - 1;
    const int64_t width = inputs.shape()[axis] / 4;
    const auto part = [&](int i) { return slice(exact(inputs), axis, i * width, (i + 1) * width); };
    input_ = sigmoid(part(0));
    forget_ = sigmoid(part(1));
    output_ = sigmoid(part(2));
    candidate_ = tanh(part(3));
    cell_ = cont * forget_ * last_cell + input_ * candidate_;
  }

  Value cell() const { return cell_; }
  Value hidden() const { return output_ * tanh(cell_); }

  struct Gradients {
    Value inputs, last_cell;
  };
  // `d_cell` may be null.
  Gradients gradients(Value d_hidden, Value d_cell) const {
    const Value squashed = tanh(cell_);
    const Value total = accumulate(d_cell, exact(d_hidden) * output_ * (1 - squashed * squashed));
    const Value kept = total * cont_ * forget_;
    return {
        concat({total * candidate_ * input_ * (1 - input_), kept * last_cell_ * (1 - forget_),
                exact(d_hidden) * squashed * output_ * (1 - output_), total * input_ * (1 - candidate_ * candidate_)},
               cell_.shape().rank() - 1),
        kept};
  }

 private:
  Value last_cell_, cont_, input_, forget_, output_, candidate_, cell_;
};

// Bottoms: c, the gates' inputs, cont. Tops: c, h.
class LSTMUnit final : public Layer {
 public:
  void infer(Shapes& s) const override {
    s.expect_bottoms(3, 3);
    s.expect_tops(2, 2);
    const Shape& cell = s.bottom(0);
    if (cell.rank() != 3 || cell[0] != 1 || s.bottom(1) != cell.with(2, 4 * cell[2]) || s.bottom(2) != cell.sub(0, 2)) {
      throw UserError("the bottoms are {}, {} and {}, but must be 1 x N x H, 1 x N x 4H and 1 x N", cell.to_string(),
                      s.bottom(1).to_string(), s.bottom(2).to_string());
    }
    s.set_top(0, cell);
    s.set_top(1, cell);
  }
  void forward(Forward& f) const override {
    const LstmCell cell = step(f);
    f.set_top(0, cell.cell());
    f.set_top(1, cell.hidden());
  }
  void backward(Backward& b) const override {
    const LstmCell::Gradients d = step(b).gradients(b.top_grad(1), b.top_grad(0));
    b.add_bottom_grad(0, d.last_cell);
    b.add_bottom_grad(1, d.inputs);
  }

 private:
  static LstmCell step(const Pass& pass) { return {pass.bottom(1), pass.bottom(0), along(pass.bottom(2), 0, 3)}; }
};
CORTADO_REGISTER_LAYER(LSTMUnit);

// What LSTM and RNN share. Bottoms: x [T, N, ...], cont [T, N], optionally a static input [N, ...], and with
// expose_hidden the first state. Here a sequence is a matrix of T * N rows, and a state a list of N x H, h first.
class Recurrent : public CarryingLayer {
 public:
  Recurrent(const LayerParameter& layer, int gates, int states)
      : p_(layer.recurrent_param()),
        gates_(gates),
        states_(states),
        exposed_(p_.expose_hidden() ? states : 0),
        has_static_(layer.bottom_size() > 2 + exposed_) {
    expect_positive("num_output", p_.num_output());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(2 + exposed_, 3 + exposed_);
    s.expect_tops(1 + exposed_, 1 + exposed_);
    const Shape& x = expect_axes(s, 0, 2);
    if (x[0] > kMostSteps) throw UserError("x has {} time steps, and may have at most {}", x[0], kMostSteps);
    if (s.bottom(1) != x.sub(0, 2)) {
      throw UserError("cont is {}, but must be T x N like x ({})", s.bottom(1).to_string(), x.to_string());
    }
    s.set_top(0, x.sub(0, 2).append(width()));
    const Shape state{1, x[1], width()};
    for (int i = 0; i < exposed_; ++i) {
      const Shape& first = s.bottom(first_state_bottom() + i);
      if (first != state) throw UserError("a first state is {}, but must be {}", first.to_string(), state.to_string());
      s.set_top(1 + i, state);
    }

    add_weights(s, gates_ * width(), x.count(2, x.rank()));
    add_bias(s, gates_ * width());
    if (has_static_) {
      const Shape& fixed = expect_axes(s, 2, 1);
      if (fixed[0] != x[1]) throw UserError("the static input is {}, but x has {} streams", fixed.to_string(), x[1]);
      add_weights(s, gates_ * width(), fixed.count(1, fixed.rank()));
    }
    add_weights(s, gates_ * width(), width());
  }

  std::vector<Shape> carry_shapes(const Shapes& s) const final {
    std::vector<Shape> shapes(states_ - exposed_, Shape{s.bottom(0)[1], width()});
    return shapes;
  }

 protected:
  // The recurrence through the gates' inputs, which a subclass steps through.
  class Unrolling {
   public:
    Unrolling(const Recurrent& layer, const Pass& pass)
        : layer_(layer), pass_(pass), steps_(pass.top_shape(0)[0]), streams_(pass.top_shape(0)[1]) {
      inputs_ = matmul(x(), transpose(pass.param(kInputWeights))) + pass.param(kBias);
      if (!layer.has_static_) return;
      const Value fixed = matmul(static_input(), transpose(pass.param(kStaticWeights)));
      inputs_ = rows(by_step(inputs_) + fixed, 2);
    }

    int64_t steps() const { return steps_; }
    Value at(Value sequence, int64_t t) const { return slice(sequence, 0, t * streams_, (t + 1) * streams_); }
    Value cont(int64_t t) const { return at(reshape(pass_.bottom(1), {steps_ * streams_, 1}), t); }

    // To be called for each step in turn.
    Value gate_inputs(int64_t t, Value last_hidden) {
      remembered_.push_back(last_hidden * cont(t));
      return at(inputs_, t) + matmul(remembered_.back(), transpose(recurrent_weights()));
    }
    // Of the hidden state before step t.
    Value hidden_gradient(int64_t t, Value d_gate_inputs) const {
      return matmul(d_gate_inputs, recurrent_weights()) * cont(t);
    }
    void add_gradients(Backward& b, const std::vector<Value>& d_gate_inputs) const {
      const Value d = concat(d_gate_inputs, 0);
      b.add_param_grad(layer_.recurrent_index(), matmul(transpose(d), concat(remembered_, 0)));
      b.add_param_grad(kBias, sum(d, {0}));
      b.add_param_grad(kInputWeights, matmul(transpose(d), x()));
      b.add_bottom_grad(0, matmul(d, b.param(kInputWeights)));
      if (!layer_.has_static_) return;
      const Value d_fixed = rows(sum(by_step(d), {0}), 2);
      b.add_param_grad(kStaticWeights, matmul(transpose(d_fixed), static_input()));
      b.add_bottom_grad(2, matmul(d_fixed, b.param(kStaticWeights)));
    }

   private:
    static Value as_rows(Value v, int64_t count) { return reshape(v, {count, v.shape().count() / count}); }
    Value x() const { return as_rows(pass_.bottom(0), steps_ * streams_); }
    Value static_input() const { return as_rows(pass_.bottom(2), streams_); }
    Value by_step(Value sequence) const { return reshape(sequence, {steps_, streams_, sequence.shape()[1]}); }
    Value recurrent_weights() const { return pass_.param(layer_.recurrent_index()); }

    const Recurrent& layer_;
    const Pass& pass_;
    int64_t steps_, streams_;
    Value inputs_;
    std::vector<Value> remembered_;  // cont * h, as each step read it
  };

  int64_t width() const { return p_.num_output(); }
  int recurrent_index() const { return has_static_ ? kStaticWeights + 1 : kStaticWeights; }
  void add_weights(Shapes& s, int64_t out, int64_t in) const { s.add_param({out, in}, to_filler(p_.weight_filler())); }
  void add_bias(Shapes& s, int64_t out) const { s.add_param({out}, to_filler(p_.bias_filler())); }

  std::vector<Value> first_state(const Pass& pass, std::vector<Value> carry) const {
    for (int i = 0; i < exposed_; ++i) carry.push_back(rows(pass.bottom(first_state_bottom() + i), 2));
    return carry;
  }
  // Gives the last state to the tops, or returns it as the carry.
  std::vector<Value> hand_on(Forward& f, const std::vector<Value>& state) const {
    for (int i = 0; i < exposed_; ++i) f.set_top(1 + i, state[i]);
    return exposed_ > 0 ? std::vector<Value>() : state;
  }

 private:
  enum Blobs { kInputWeights, kBias, kStaticWeights };
  // Each step is a few ops of the Program.
  static constexpr int64_t kMostSteps = 10'000;

  int first_state_bottom() const { return has_static_ ? 3 : 2; }

  caffe::RecurrentParameter p_;
  int gates_, states_, exposed_;
  bool has_static_;
};

class LSTM final : public Recurrent {
 public:
  explicit LSTM(const LayerParameter& layer) : Recurrent(layer, /*gates=*/4, /*states=*/2) {}

  std::vector<Value> forward_from_carry(Forward& f, const std::vector<Value>& carry) const override {
    Unrolling time(*this, f);
    const std::vector<LstmCell> cells = unroll(time, first_state(f, carry));
    std::vector<Value> hidden(cells.size());
    for (size_t t = 0; t < cells.size(); ++t) hidden[t] = cells[t].hidden();
    f.set_top(0, concat(hidden, 0));
    return hand_on(f, {hidden.back(), cells.back().cell()});
  }
  void backward_from_carry(Backward& b, const std::vector<Value>& carry) const override {
    Unrolling time(*this, b);
    const std::vector<LstmCell> cells = unroll(time, first_state(b, carry));
    const Value dy = rows(b.top_grad(0), 2);
    std::vector<Value> d_gate_inputs(cells.size());
    Value d_hidden, d_cell;
    for (int64_t t = time.steps() - 1; t >= 0; --t) {
      const LstmCell::Gradients d = cells[t].gradients(accumulate(d_hidden, time.at(dy, t)), d_cell);
      d_gate_inputs[t] = d.inputs;
      d_cell = d.last_cell;
      if (t > 0) d_hidden = time.hidden_gradient(t, d.inputs);
    }
    time.add_gradients(b, d_gate_inputs);
  }

 private:
  static std::vector<LstmCell> unroll(Unrolling& time, const std::vector<Value>& first) {
    std::vector<LstmCell> cells;
    Value hidden = first[0], cell = first[1];
    for (int64_t t = 0; t < time.steps(); ++t) {
      cells.emplace_back(time.gate_inputs(t, hidden), cell, time.cont(t));
      hidden = cells.back().hidden();
      cell = cells.back().cell();
    }
    return cells;
  }
};
CORTADO_REGISTER_LAYER(LSTM);

// h = tanh(the gate's input), and the top is tanh(W h + b).
class RNN final : public Recurrent {
 public:
  explicit RNN(const LayerParameter& layer) : Recurrent(layer, /*gates=*/1, /*states=*/1) {}

  void infer(Shapes& s) const override {
    Recurrent::infer(s);
    add_weights(s, width(), width());
    add_bias(s, width());
  }
  std::vector<Value> forward_from_carry(Forward& f, const std::vector<Value>& carry) const override {
    Unrolling time(*this, f);
    const std::vector<Value> hidden = unroll(time, first_state(f, carry)[0]);
    f.set_top(0, tanh(matmul(concat(hidden, 0), transpose(f.param(output_index()))) + f.param(output_index() + 1)));
    return hand_on(f, {hidden.back()});
  }
  void backward_from_carry(Backward& b, const std::vector<Value>& carry) const override {
    Unrolling time(*this, b);
    const std::vector<Value> hidden = unroll(time, first_state(b, carry)[0]);
    const Value d_output = rows(b.top_grad(0) * (1 - b.top(0) * b.top(0)), 2);
    b.add_param_grad(output_index() + 1, sum(d_output, {0}));
    b.add_param_grad(output_index(), matmul(transpose(d_output), concat(hidden, 0)));

    const Value through_output = matmul(d_output, b.param(output_index()));
    std::vector<Value> d_gate_inputs(hidden.size());
    Value d_hidden;
    for (int64_t t = time.steps() - 1; t >= 0; --t) {
      d_gate_inputs[t] = accumulate(d_hidden, time.at(through_output, t)) * (1 - hidden[t] * hidden[t]);
      if (t > 0) d_hidden = time.hidden_gradient(t, d_gate_inputs[t]);
    }
    time.add_gradients(b, d_gate_inputs);
  }

 private:
  int output_index() const { return recurrent_index() + 1; }
  static std::vector<Value> unroll(Unrolling& time, Value first) {
    std::vector<Value> hidden(time.steps());
    for (int64_t t = 0; t < time.steps(); ++t) hidden[t] = tanh(time.gate_inputs(t, t == 0 ? first : hidden[t - 1]));
    return hidden;
  }
};
CORTADO_REGISTER_LAYER(RNN);

}  // namespace
}  // namespace cortado
