#include "ir/channel_algebra.h"

#include "ir/primitives.h"

namespace cortado {
namespace {

// BatchNorm's gradient is five ops deep.
constexpr int kMostSteps = 7;

class Expansion {
 public:
  explicit Expansion(const std::function<bool(Value)>& is_sought) : is_sought_(is_sought) {}

  // It emits nothing, so most values cost little to turn down.
  bool reaches_sought(const Operand& x, int steps) const {
    if (is_per_channel(x)) return false;
    if (is_sought_(without_copies(x.value))) return true;
    const std::optional<Arithmetic> step = linear_step(x.value, steps);
    return step && (reaches_sought(step->a, steps - 1) || reaches_sought(step->b, steps - 1));
  }

  // Adds x * factor to the form.
  void add(const Operand& x, Value factor, int steps, LinearForm& form) const {
    if (is_per_channel(x)) {
      form.offset = form.offset + factor * compacted(x);
      return;
    }
    const std::optional<Arithmetic> step = linear_step(x.value, steps);
    if (!step || !(is_per_channel(step->a) || is_per_channel(step->b) || reaches_sought(x, steps))) {
      add_term(without_copies(x.value), factor, form);
    } else if (step->fn == Fn::kMultiply) {
      const bool a_is_factor = is_per_channel(step->a);
      add(a_is_factor ? step->b : step->a, factor * compacted(a_is_factor ? step->a : step->b), steps - 1, form);
    } else {
      add(step->a, factor, steps - 1, form);
      add(step->b, step->fn == Fn::kAdd ? factor : -factor, steps - 1, form);
    }
  }

 private:
  static Operand compacted(const Operand& x) { return x.value ? Operand(compact(x.value)) : x; }

  static std::optional<Arithmetic> linear_step(Value x, int steps) {
    const std::optional<Arithmetic> step = steps > 0 ? arithmetic_behind(x) : std::nullopt;
    const bool is_linear = step && (step->fn != Fn::kMultiply || is_per_channel(step->a) || is_per_channel(step->b));
    return is_linear ? step : std::nullopt;
  }

  static void add_term(Value tensor, Value factor, LinearForm& form) {
    const Builder& builder = tensor.builder();
    for (LinearForm::Term& term : form.terms) {
      if (builder.view(term.tensor) != builder.view(tensor)) continue;
      term.factor = term.factor + factor;
      return;
    }
    form.terms.push_back({tensor, factor});
  }

  const std::function<bool(Value)>& is_sought_;
};

}  // namespace

bool is_per_channel(const Operand& operand) {
  if (!operand.value) return true;
  const View& view = operand.value.builder().view(operand.value);
  return view.footprint() == (view.shape.rank() > 1 && view.strides[1] != 0 ? view.shape[1] : 1);
}

std::optional<Arithmetic> arithmetic_behind(Value value) {
  const Op* op = defining_op(without_copies(value));
  const MapOp* map = op != nullptr ? op->as<MapOp>() : nullptr;
  if (map == nullptr || map->reduced_axes != 0 || map->nodes.size() != 3) return std::nullopt;
  const Fn fn = map->nodes[2].fn;
  if (fn != Fn::kAdd && fn != Fn::kSubtract && fn != Fn::kMultiply) return std::nullopt;
  const auto operand = [&](const Node& node) {
    return node.fn == Fn::kLoad ? Operand(value.builder().wrap(op->inputs[node.slot])) : Operand(node.constant);
  };
  return Arithmetic{fn, operand(map->nodes[0]), operand(map->nodes[1])};
}

std::optional<LinearForm> as_linear_form(Value value, const std::function<bool(Value)>& is_sought) {
  const Expansion expansion(is_sought);
  if (!expansion.reaches_sought(value, kMostSteps)) return std::nullopt;
  const Shape channels = Shape(std::vector<int64_t>(value.shape().rank(), 1)).with(1, value.shape()[1]);
  LinearForm form{.offset = value.builder().constant(0, channels)};
  expansion.add(value, value.builder().constant(1, channels), kMostSteps, form);
  return form;
}

}  // namespace cortado
