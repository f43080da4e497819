#include "importer/patterns.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "importer/operations.h"

namespace cortado::importer {
namespace {

// Files hold such numbers as 1 / sqrt(2) as floats, and people type them with six digits or so.
bool is_near(double value, double wanted) { return std::abs(value - wanted) <= 5e-6 * std::abs(wanted); }

template <typename Kind>
Kind attribute_or(const Node& node, const std::string& name, Kind fallback) {
  const auto found = node.attributes.find(name);
  return found == node.attributes.end() ? fallback : std::get<Kind>(found->second);
}

class Matcher {
 public:
  Matcher(Draft& draft, const Wires& wires) : draft_(draft), wires_(wires) {}

  std::optional<Term> match(const std::string& name) {
    const std::string& op = wires_.at(name).source->op;
    if (op == "MatMul") return match_attention(name);
    if (op == "Reshape") return match_group_norm(name);
    if (op == "Sub") return match_log_softmax(name);
    if (op != "Mul" && op != "Div") return std::nullopt;
    if (auto y = match_gate(name)) return y;
    return match_layer_norm(name);
  }

 private:
  using Names = std::vector<std::string>;
  // `factor` times a tensor.
  struct Scaled {
    std::string name;
    double factor = 1;
  };

  const Term& term(const std::string& name) const { return wires_.at(name).term; }

  // The node that gives the tensor, if it is such an operator and was not folded.
  const Node* given_by(std::string name, std::string_view op) const {
    for (int hops = 0; hops < kMostHops; ++hops) {
      const Node* node = wires_.at(name).source;
      if (node == nullptr || term(name).constant) return nullptr;
      if (node->op == op) return node;
      const bool copies = node->op == "Identity" || node->op == "Cast" || node->op == "CastLike";
      if (!copies || !is_float(term(node->inputs[0]).type) || !is_float(term(name).type)) return nullptr;
      name = node->inputs[0];
    }
    return nullptr;
  }

  // Both orders of a node's two inputs, or none.
  static std::vector<std::pair<std::string, std::string>> orders(const Node* node) {
    if (node == nullptr) return {};
    return {{node->inputs[0], node->inputs[1]}, {node->inputs[1], node->inputs[0]}};
  }

  // The other operand, and the number, of a sum or a product with a number.
  std::optional<Scaled> with_number(const std::string& name, std::string_view op) const {
    for (const auto& [a, b] : orders(given_by(name, op))) {
      if (term(b).number() && term(a).rank() == term(name).rank()) return Scaled{a, *term(b).number()};
    }
    return std::nullopt;
  }

  Scaled without_factors(const std::string& name) const {
    Scaled x{name};
    for (int hops = 0; hops < kMostHops && is_float(term(x.name).type); ++hops) {
      const Node* quotient = given_by(x.name, "Div");
      if (const auto product = with_number(x.name, "Mul")) {
        x = {product->name, x.factor * product->factor};
      } else if (quotient != nullptr && term(quotient->inputs[1]).number() &&
                 term(quotient->inputs[0]).rank() == term(name).rank()) {
        x = {quotient->inputs[0], x.factor / *term(quotient->inputs[1]).number()};
      } else {
        break;
      }
    }
    return x;
  }

  // The factor of `name` as a multiple of x to that power, or else NaN.
  double factor_of(const std::string& name, const std::string& x, int power) const {
    const Scaled y = without_factors(name);
    if (power == 1) return y.name == x ? y.factor : NAN;
    if (const Node* node = given_by(y.name, "Pow")) {
      return node->inputs[0] == x && term(node->inputs[1]).number() == static_cast<float>(power) ? y.factor : NAN;
    }
    for (const auto& [a, b] : orders(given_by(y.name, "Mul"))) {
      const double factor = y.factor * factor_of(a, x, 1) * factor_of(b, x, power - 1);
      if (!std::isnan(factor)) return factor;
    }
    return NAN;
  }

  // sqrt(2 / pi) (x + 0.044715 x^3)
  bool is_tanh_argument(const std::string& name, const std::string& x) const {
    const Scaled sum = without_factors(name);
    return is_near(sum.factor, std::sqrt(2 / std::numbers::pi)) &&
           std::ranges::any_of(orders(given_by(sum.name, "Add")), [&](const auto& parts) {
             return parts.first == x && is_near(factor_of(parts.second, x, 3), 0.044715);
           });
  }

  bool is_hard_sigmoid(const std::string& gate, const std::string& x, double factor) const {
    if (const Node* node = given_by(gate, "HardSigmoid")) {
      return node->inputs[0] == x && factor == 1 && is_near(attribute_or(*node, "alpha", 0.2F), 1. / 6) &&
             attribute_or(*node, "beta", 0.5F) == 0.5F;
    }
    const Node* clip = given_by(gate, "Clip");
    if (clip == nullptr || !is_near(factor, 1. / 6)) return false;
    const caffe::ClipParameter& p = draft_.step(term(gate).blob).layer.clip_param();
    const auto sum = with_number(clip->inputs[0], "Add");
    return p.min() == 0 && p.max() == 6 && sum && sum->name == x && sum->factor == 3;
  }

  // `factor` times x times `gate`, as GELU, SiLU or HardSwish.
  std::optional<Term> gated(const std::string& x, const std::string& gate, double factor) {
    Term y = term(x);
    if (const Node* sigmoid = given_by(gate, "Sigmoid"); sigmoid != nullptr && factor == 1) {
      const double beta = factor_of(sigmoid->inputs[0], x, 1);
      if (!std::isfinite(beta)) return std::nullopt;
      caffe::LayerParameter& layer = draft_.apply_pointwise("Swish", y);
      if (beta != 1) layer.mutable_swish_param()->set_beta(static_cast<float>(beta));
      return y;
    }
    if (is_hard_sigmoid(gate, x, factor)) return unary(draft_, "HardSwish", y);
    const auto sum = with_number(gate, "Add");
    if (!sum || sum->factor != 1 || factor != 0.5) return std::nullopt;
    const Node *erf = given_by(sum->name, "Erf"), *tanh = given_by(sum->name, "Tanh");
    if (erf != nullptr && is_near(factor_of(erf->inputs[0], x, 1), 1 / std::numbers::sqrt2)) {
      draft_.apply_pointwise("GELU", y);
      return y;
    }
    if (tanh == nullptr || !is_tanh_argument(tanh->inputs[0], x)) return std::nullopt;
    draft_.apply_pointwise("GELU", y).mutable_gelu_param()->set_approximation(caffe::GELUParameter::TANH);
    return y;
  }

  std::optional<Term> match_gate(const std::string& name) {
    const Scaled product = without_factors(name);
    for (const auto& [a, b] : orders(given_by(product.name, "Mul"))) {
      const Scaled x = without_factors(a), gate = without_factors(b);
      if (auto y = gated(x.name, gate.name, product.factor * x.factor * gate.factor)) return y;
    }
    return std::nullopt;
  }

  // x and its mean, if the tensor is their difference.
  Names centred(const std::string& name) const {
    const Node* difference = given_by(name, "Sub");
    const Node* mean = difference != nullptr ? given_by(difference->inputs[1], "ReduceMean") : nullptr;
    return mean != nullptr && mean->inputs[0] == difference->inputs[0] ? difference->inputs : Names();
  }

  // (x - mean) / sqrt(mean of (x - mean)^2 + eps)
  std::optional<Term> match_layer_norm(const std::string& name) {
    const Node* quotient = given_by(name, "Div");
    const Node* root = quotient != nullptr ? given_by(quotient->inputs[1], "Sqrt") : nullptr;
    const auto sum = root != nullptr ? with_number(root->inputs[0], "Add") : std::nullopt;
    const Node* variance = sum && sum->factor >= 0 ? given_by(sum->name, "ReduceMean") : nullptr;
    if (variance == nullptr) return std::nullopt;
    const Node* square = given_by(variance->inputs[0], "Pow");
    if (square == nullptr) square = given_by(variance->inputs[0], "Mul");
    if (square == nullptr || factor_of(variance->inputs[0], square->inputs[0], 2) != 1) return std::nullopt;
    const Names parts = centred(quotient->inputs[0]);
    if (parts.empty() || parts != centred(square->inputs[0])) return std::nullopt;

    const Term& x = term(parts[0]);
    const Shape& mean = term(parts[1]).sample;
    if (mean.rank() != x.rank() || mean != term(sum->name).sample || mean == x.sample) return std::nullopt;
    int begin = 0, end = x.rank();
    while (mean[begin] == x.sample[begin]) ++begin;
    while (mean[end - 1] == x.sample[end - 1]) --end;
    if (mean.count(begin, end) != 1 || (x.batch.axis >= begin && x.batch.axis < end)) return std::nullopt;
    return layer_norm(draft_, x, begin, end - begin, static_cast<float>(sum->factor));
  }

  // x - log(the sum of exp(x) along one axis)
  std::optional<Term> match_log_softmax(const std::string& name) {
    const Node& difference = *wires_.at(name).source;
    const Node* log = given_by(difference.inputs[1], "Log");
    const Node* sum = log != nullptr ? given_by(log->inputs[0], "ReduceSum") : nullptr;
    const Node* exp = sum != nullptr ? given_by(sum->inputs[0], "Exp") : nullptr;
    if (exp == nullptr || exp->inputs[0] != difference.inputs[0]) return std::nullopt;
    Term y = term(difference.inputs[0]);
    const Shape shape = y.shape(), sums = term(log->inputs[0]).shape();
    for (int axis = 0; axis < y.rank(); ++axis) {
      if (shape[axis] == 1 || sums != shape.with(axis, 1)) continue;
      const auto [step, shift] = draft_.apply("LogSoftmax", y, {axis}, Shape(y.sample));
      step.layer.mutable_softmax_param()->set_axis(axis + shift);
      return y;
    }
    return std::nullopt;
  }

  bool is_all(const std::string& name, float value) const {
    const std::optional<Constant>& x = term(name).constant;
    return x && x->floats && std::ranges::count(*x->floats, value) == x->shape.count();
  }

  // PyTorch writes it as an InstanceNormalization of N x groups x the rest.
  std::optional<Term> match_group_norm(const std::string& name) {
    const Node* norm = given_by(wires_.at(name).source->inputs[0], "InstanceNormalization");
    const Node* split = norm != nullptr ? given_by(norm->inputs[0], "Reshape") : nullptr;
    if (split == nullptr || !is_all(norm->inputs[1], 1) || !is_all(norm->inputs[2], 0)) return std::nullopt;
    const Shape x = term(split->inputs[0]).shape(), groups = term(norm->inputs[0]).shape();
    if (x != term(name).shape() || x.rank() < 2 || x[0] != groups[0] || x[1] % groups[1] != 0) return std::nullopt;
    return group_norm(draft_, term(split->inputs[0]), groups[1], attribute_or(*norm, "epsilon", 1e-5F));
  }

  // x, for Where(IsNaN(x), 0, x), which PyTorch adds for rows that a mask sets to minus infinity throughout.
  std::string without_guard(const std::string& name) const {
    const Node* choice = given_by(name, "Where");
    const Node* test = choice != nullptr ? given_by(choice->inputs[0], "IsNaN") : nullptr;
    const bool is_guard =
        test != nullptr && test->inputs[0] == choice->inputs[2] && term(choice->inputs[1]).number() == 0.F;
    return is_guard ? choice->inputs[2] : name;
  }

  bool is_finite(const std::string& name) const {
    const auto holds = [](const Term& x) {
      return x.constant && x.constant->floats &&
             std::ranges::all_of(*x.constant->floats, [](float v) { return std::isfinite(v); });
    };
    const Node* choice = given_by(name, "Where");
    return choice != nullptr ? holds(term(choice->inputs[1])) && holds(term(choice->inputs[2])) : holds(term(name));
  }

  // softmax(q k' scale + mask) v, with the scale anywhere.
  std::optional<Term> match_attention(const std::string& name) {
    const Node& product = *wires_.at(name).source;
    const std::string weights = without_guard(product.inputs[0]);
    const Node* softmax = given_by(weights, "Softmax");
    const int rank = term(name).rank();
    if (softmax == nullptr || rank < 3 || rank > 4) return std::nullopt;
    const Shape shape = term(softmax->inputs[0]).shape();
    const Step& step = draft_.step(term(weights).blob);
    if (shape.rank() != rank || step.layer.softmax_param().axis() != step.top.rank() - 1 || step.top[-1] != shape[-1]) {
      return std::nullopt;
    }

    AttentionOperands operands;
    Scaled scores = without_factors(softmax->inputs[0]);
    for (const auto& [a, b] : orders(given_by(softmax->inputs[0], "Add"))) {
      if (given_by(without_factors(a).name, "MatMul") == nullptr || term(a).shape() != shape) continue;
      if (weights != product.inputs[0] && !is_finite(b)) return std::nullopt;
      scores = without_factors(a);
      operands.mask = term(b);
      if (term(b).constant) operands.mask->constant->learns = is_trained_addend(*term(b).constant);
    }
    const Node* similarity = given_by(scores.name, "MatMul");
    if (similarity == nullptr) return std::nullopt;
    const Scaled q = without_factors(similarity->inputs[0]), k = without_factors(similarity->inputs[1]);
    const Shape stack = shape.sub(0, rank - 2);
    for (const Term* x : {&term(q.name), &term(k.name), &term(product.inputs[1])}) {
      if (x->constant || x->rank() != rank || x->shape().sub(0, rank - 2) != stack || x->batch != term(name).batch) {
        return std::nullopt;
      }
    }
    operands.scale = scores.factor * q.factor * k.factor;
    if (!(operands.scale > 0) || std::isinf(operands.scale)) return std::nullopt;
    const auto with_four_axes = [](const Term& x) { return reshaped(x, with_rank(x.shape(), 4)); };
    operands.q = with_four_axes(term(q.name));
    operands.k = with_last_axes_swapped(draft_, with_four_axes(term(k.name)));
    operands.v = with_four_axes(term(product.inputs[1]));
    return reshaped(attention(draft_, operands), term(name).shape());
  }

  // Bounds the search through chains that no exporter writes.
  static constexpr int kMostHops = 8;

  Draft& draft_;
  const Wires& wires_;
};

}  // namespace

std::optional<Term> recognise(Draft& draft, const Wires& wires, const std::string& name) {
  const Term& plain = wires.at(name).term;
  if (plain.constant || !is_float(plain.type)) return std::nullopt;
  std::optional<Term> y = Matcher(draft, wires).match(name);
  return y && y->sample == plain.sample && y->batch == plain.batch ? y : std::nullopt;
}

}  // namespace cortado::importer
