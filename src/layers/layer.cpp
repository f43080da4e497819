// The defaults of cortado/layer.h.

#include "cortado/layer.h"

#include <algorithm>

#include "layers/derivatives.h"
#include "layers/helpers.h"
#include "layers/taped_forward.h"

namespace cortado {
namespace {

// For each call: whether its results depend on a bottom or a blob whose gradient is wanted.
std::vector<bool> find_calls_that_need_gradients(const Tape& tape, const Backward& b) {
  std::vector<bool> needs;
  for (const Call& call : tape.calls()) {
    bool needed = (call.kind == Call::kBottom && b.wants_bottom_grad(static_cast<int>(call.integers[0]))) ||
                  (call.kind == Call::kParam && b.wants_param_grad(static_cast<int>(call.integers[0])));
    for (size_t i = 0; i < call.operands.size(); ++i) {
      needed = needed || (passes_gradient(call, i) && needs[tape.place_of(call.operands[i].value).call]);
    }
    needs.push_back(needed);
  }
  return needs;
}

}  // namespace

// Reverse-mode differentiation. The Builder knows the repeated calls, and gives the forward pass's values for them.
void Layer::backward(Backward& b) const {
  const TapedForward forward(*this, b);
  const Tape& tape = forward.tape();
  const std::vector<bool> needs = find_calls_that_need_gradients(tape, b);
  std::vector<ResultGradients> gradients;
  for (const Call& call : tape.calls()) gradients.push_back({std::vector<Value>(call.results.size())});
  const auto add = [&](Tape::Place place, Value gradient, bool is_masked) {
    ResultGradients& sums = gradients[place.call];
    sums.values[place.result] = accumulate(sums.values[place.result], gradient);
    sums.is_masked = sums.is_masked || is_masked;
  };
  for (int i = 0; i < b.num_tops(); ++i) {
    if (b.has_top_grad(i)) add(tape.place_of(forward.tops()[i]), b.top_grad(i), false);
  }

  for (size_t index = tape.calls().size(); index-- > 0;) {
    const Call& call = tape.calls()[index];
    const ResultGradients& dy = gradients[index];
    const auto is_given = [](Value gradient) { return static_cast<bool>(gradient); };
    if (!needs[index] || std::none_of(dy.values.begin(), dy.values.end(), is_given)) continue;
    if (call.kind == Call::kBottom) b.add_bottom_grad(static_cast<int>(call.integers[0]), dy.values[0]);
    if (call.kind == Call::kParam) b.add_param_grad(static_cast<int>(call.integers[0]), dy.values[0]);
    for (size_t i = 0; i < call.operands.size(); ++i) {
      if (!passes_gradient(call, i)) continue;
      const Tape::Place place = tape.place_of(call.operands[i].value);
      if (!needs[place.call]) continue;
      if (const Value gradient = gradient_of_operand(call, i, dy)) add(place, gradient, dy.is_masked || masks(call));
    }
  }
}

LayerTraits Layer::traits() const {
  return {.role = is_loss() ? LayerTraits::Role::kLoss : LayerTraits::Role::kCompute};
}

}  // namespace cortado
