// Recurrent layers. Products that do not depend on the last step are made once for all steps, outside the time loop.

#include "ir/builder.h"
#include "ir/recurrent_ops.h"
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
  Recurrent(const LayerParameter& layer, RecurrenceOp::Cell cell)
      : p_(layer.recurrent_param()),
        cell_(cell),
        gates_(RecurrenceOp{cell}.gates()),
        states_(RecurrenceOp{cell}.states()),
        exposed_(p_.expose_hidden() ? states_ : 0),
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
  // One pass's way from the bottoms to the hidden states, and back.
  class Sequence {
   public:
    Sequence(const Recurrent& layer, const Pass& pass, const std::vector<Value>& carry)
        : layer_(layer),
          pass_(pass),
          steps_(pass.top_shape(0)[0]),
          streams_(pass.top_shape(0)[1]),
          first_state_(layer.first_state(pass, carry)),
          recurrence_(layer.cell_,
                      reshape(matmul(x(), transpose(pass.param(kInputWeights))), by_gate({steps_, streams_})), bias(),
                      reshape(pass.param(layer.recurrent_index()), by_gate({}).append(layer.width())), pass.bottom(1),
                      first_state_) {}

    Value hidden() const { return rows(recurrence_.hidden(), 2); }
    std::vector<Value> last_state() const { return recurrence_.last_state(); }

    void add_gradients(Backward& b, Value d_hidden) const {
      const Value d = rows(recurrence_.input_gradient(reshape(d_hidden, pass_.top_shape(0))), 2);
      b.add_param_grad(layer_.recurrent_index(), matmul(transpose(d), remembered()));
      b.add_param_grad(kBias, sum(d, {0}));
      b.add_param_grad(kInputWeights, matmul(transpose(d), x()));
      b.add_bottom_grad(0, matmul(d, b.param(kInputWeights)));
      if (!layer_.has_static_) return;
      const Value d_fixed = rows(sum(reshape(d, {steps_, streams_, d.shape()[1]}), {0}), 2);
      b.add_param_grad(kStaticWeights, matmul(transpose(d_fixed), static_input()));
      b.add_bottom_grad(2, matmul(d_fixed, b.param(kStaticWeights)));
    }

   private:
    static Value as_rows(Value v, int64_t count) { return reshape(v, {count, v.shape().count() / count}); }
    Shape by_gate(const Shape& outer) const { return outer.append(layer_.gates_).append(layer_.width()); }
    Value x() const { return as_rows(pass_.bottom(0), steps_ * streams_); }
    Value static_input() const { return as_rows(pass_.bottom(2), streams_); }
    // What the gates get at every step.
    Value bias() const {
      const Value learned = pass_.param(kBias);
      if (!layer_.has_static_) return reshape(learned, by_gate({1}));
      return reshape(exact(matmul(static_input(), transpose(pass_.param(kStaticWeights)))) + learned,
                     by_gate({streams_}));
    }
    // cont * h, as each step read it.
    Value remembered() const {
      const int64_t count = steps_ * streams_;
      const Value cont = reshape(pass_.bottom(1), {count, 1});
      const Value first = first_state_[0] * slice(cont, 0, 0, streams_);
      if (steps_ == 1) return first;
      const Value later = slice(hidden(), 0, 0, count - streams_) * slice(cont, 0, streams_, count);
      return concat({first.builder().dense(first, row_major(2), first.builder().dtype(later)), later}, 0);
    }

    const Recurrent& layer_;
    const Pass& pass_;
    int64_t steps_, streams_;
    std::vector<Value> first_state_;
    Recurrence recurrence_;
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
  // Where a GPU runs the steps one by one, each is two nodes of its graph.
  static constexpr int64_t kMostSteps = 10'000;

  int first_state_bottom() const { return has_static_ ? 3 : 2; }

  caffe::RecurrentParameter p_;
  RecurrenceOp::Cell cell_;
  int gates_, states_, exposed_;
  bool has_static_;
};

class LSTM final : public Recurrent {
 public:
  explicit LSTM(const LayerParameter& layer) : Recurrent(layer, RecurrenceOp::Cell::kLstm) {}

  std::vector<Value> forward_from_carry(Forward& f, const std::vector<Value>& carry) const override {
    const Sequence sequence(*this, f, carry);
    f.set_top(0, sequence.hidden());
    return hand_on(f, sequence.last_state());
  }
  void backward_from_carry(Backward& b, const std::vector<Value>& carry) const override {
    Sequence(*this, b, carry).add_gradients(b, b.top_grad(0));
  }
};
CORTADO_REGISTER_LAYER(LSTM);

// h = tanh(the gate's input), and the top is tanh(W h + b).
class RNN final : public Recurrent {
 public:
  explicit RNN(const LayerParameter& layer) : Recurrent(layer, RecurrenceOp::Cell::kTanh) {}

  void infer(Shapes& s) const override {
    Recurrent::infer(s);
    add_weights(s, width(), width());
    add_bias(s, width());
  }
  std::vector<Value> forward_from_carry(Forward& f, const std::vector<Value>& carry) const override {
    const Sequence sequence(*this, f, carry);
    f.set_top(0, tanh(matmul(sequence.hidden(), transpose(f.param(output_index()))) + f.param(output_index() + 1)));
    return hand_on(f, sequence.last_state());
  }
  void backward_from_carry(Backward& b, const std::vector<Value>& carry) const override {
    const Sequence sequence(*this, b, carry);
    const Value d_output = rows(b.top_grad(0) * (1 - b.top(0) * b.top(0)), 2);
    b.add_param_grad(output_index() + 1, sum(d_output, {0}));
    b.add_param_grad(output_index(), matmul(transpose(d_output), sequence.hidden()));
    sequence.add_gradients(b, matmul(d_output, b.param(output_index())));
  }

 private:
  int output_index() const { return recurrent_index() + 1; }
};
CORTADO_REGISTER_LAYER(RNN);

}  // namespace
}  // namespace cortado
