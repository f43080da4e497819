// Functions of one tensor.

#include <algorithm>
#include <cmath>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

struct Function {
  const char* layer;     // null if it is only folded
  float (*fold)(float);  // null if it never is
};

const std::map<std::string, Function>& functions() {
  static const std::map<std::string, Function> table = {
      {"Abs", {"AbsVal", [](float x) { return std::abs(x); }}},
      {"Neg", {"Neg", [](float x) { return -x; }}},
      {"Sign", {"Sign", [](float x) { return x > 0   ? 1.F
                                             : x < 0 ? -1.F
                                                     : x; }}},
      {"Floor", {"Floor", [](float x) { return std::floor(x); }}},
      {"Ceil", {"Ceil", [](float x) { return std::ceil(x); }}},
      {"Round", {"Round", [](float x) { return std::nearbyint(x); }}},
      {"Reciprocal", {"Reciprocal", [](float x) { return 1 / x; }}},
      {"Sqrt", {"Sqrt", [](float x) { return std::sqrt(x); }}},
      {"Exp", {"Exp", [](float x) { return std::exp(x); }}},
      {"Log", {"Log", [](float x) { return std::log(x); }}},
      {"Sin", {nullptr, [](float x) { return std::sin(x); }}},
      {"Cos", {nullptr, [](float x) { return std::cos(x); }}},
      {"Erf", {"Erf", nullptr}},
      {"Relu", {"ReLU", nullptr}},
      {"Sigmoid", {"Sigmoid", nullptr}},
      {"Tanh", {"TanH", nullptr}},
      {"Softplus", {"BNLL", nullptr}},
      {"HardSwish", {"HardSwish", nullptr}},
  };
  return table;
}

}  // namespace

Term unary(Draft& draft, const std::string& op, const Term& x) {
  const Function& function = functions().at(op);
  if (x.constant && x.constant->integers && (op == "Neg" || op == "Abs")) {
    const Term negated = arithmetic(draft, "Mul", x, integer_constant({}, {-1}));
    return op == "Neg" ? negated : arithmetic(draft, "Max", x, negated);
  }
  if (x.constant && function.fold != nullptr) {
    draft.folder().spend(x.sample.count());
    Constant y = draft.folder().cast(*x.constant, ElementType::kFloat);
    std::vector<float> values(y.floats->size());
    std::ranges::transform(*y.floats, values.begin(), function.fold);
    y.floats = std::make_shared<const std::vector<float>>(std::move(values));
    return draft.folder().cast(y, x.type);
  }
  if (function.layer == nullptr) throw UserError("Cortado can import it only where its input is a constant");
  Term y = x;
  draft.apply_pointwise(function.layer, y);
  return y;
}

Term truncated(Draft& draft, const Term& x) {
  return arithmetic(draft, "Mul", unary(draft, "Sign", x), unary(draft, "Floor", unary(draft, "Abs", x)));
}

namespace {

void plain(Call& call) { call.set_output(unary(call.draft(), call.node().op, call.input(0))); }

Term elu(Draft& draft, Term x, float alpha) {
  draft.apply_pointwise("ELU", x).mutable_elu_param()->set_alpha(alpha);
  return x;
}

void selu(Call& call) {
  const Term y = elu(call.draft(), call.input(0), call.number("alpha", 1.67326319F));
  call.set_output(arithmetic(call.draft(), "Mul", y, number_term(call.number("gamma", 1.05070102F))));
}

void celu(Call& call) {
  Draft& draft = call.draft();
  const Term alpha = number_term(call.number("alpha", 1));
  if (!(*alpha.number() > 0)) throw UserError("its attribute 'alpha' must be positive");
  call.set_output(arithmetic(draft, "Mul", elu(draft, arithmetic(draft, "Div", call.input(0), alpha), 1), alpha));
}

void leaky_relu(Call& call) {
  Term y = call.input(0);
  call.draft().apply_pointwise("ReLU", y).mutable_relu_param()->set_negative_slope(call.number("alpha", 0.01F));
  call.set_output(y);
}

void prelu(Call& call) {
  Draft& draft = call.draft();
  Term x = call.input(0);
  x.opening.reset();
  const Shape slopes = with_rank(call.input(1).sample, x.rank());
  const bool fits = call.input(1).constant && x.rank() >= 2 && slopes.rank() == x.rank() && x.batch.axis != 1;
  if (!fits || (slopes.count() != 1 && (slopes.count() != x.sample[1] || slopes[1] != x.sample[1]))) {
    const Term negative = arithmetic(draft, "Mul", arithmetic(draft, "Min", x, number_term(0)), call.input(1));
    return call.set_output(arithmetic(draft, "Add", unary(draft, "Relu", x), negative));
  }
  Step& step = draft.apply("PReLU", x, {1}, Shape(x.sample)).step;
  const bool is_shared = slopes.count() == 1;
  if (is_shared) step.layer.mutable_prelu_param()->set_channel_shared(true);
  draft.add_blob(step, {call.weights(1, "slope").reshaped(is_shared ? Shape() : Shape{slopes.count()})});
  call.set_output(x);
}

void thresholded_relu(Call& call) {
  const Term above = arithmetic(call.draft(), "Greater", call.input(0), number_term(call.number("alpha", 1)));
  call.set_output(selected(call.draft(), above, call.input(0), number_term(0)));
}

void hard_sigmoid(Call& call) {
  Term y = call.input(0);
  caffe::LayerParameter& layer = call.draft().apply_pointwise("HardSigmoid", y);
  const float alpha = call.number("alpha", 0.2F), beta = call.number("beta", 0.5F);
  if (alpha != layer.hard_sigmoid_param().alpha()) layer.mutable_hard_sigmoid_param()->set_alpha(alpha);
  if (beta != layer.hard_sigmoid_param().beta()) layer.mutable_hard_sigmoid_param()->set_beta(beta);
  call.set_output(y);
}

void gelu(Call& call) {
  Term y = call.input(0);
  caffe::LayerParameter& layer = call.draft().apply_pointwise("GELU", y);
  if (call.choice("approximate", {"none", "tanh"}) == "tanh") {
    layer.mutable_gelu_param()->set_approximation(caffe::GELUParameter::TANH);
  }
  call.set_output(y);
}

void swish(Call& call) {
  Term y = call.input(0);
  call.draft().apply_pointwise("Swish", y).mutable_swish_param()->set_beta(call.number("alpha", 1));
  call.set_output(y);
}

void mish(Call& call) {
  Draft& draft = call.draft();
  call.set_output(
      arithmetic(draft, "Mul", call.input(0), unary(draft, "Tanh", unary(draft, "Softplus", call.input(0)))));
}

void softsign(Call& call) {
  Draft& draft = call.draft();
  const Term& x = call.input(0);
  call.set_output(arithmetic(draft, "Div", x, arithmetic(draft, "Add", unary(draft, "Abs", x), number_term(1))));
}

void clip(Call& call) {
  const auto bound = [&](const char* name, int i) -> std::optional<Term> {
    if (call.has_input(i)) return call.input(i);
    if (const auto value = call.find<float>(name)) return number_term(*value);
    return std::nullopt;
  };
  const std::optional<Term> low = bound("min", 1), high = bound("max", 2);
  Term y = call.input(0);
  if (!y.constant && low && high && low->number() && high->number() && *low->number() <= *high->number()) {
    caffe::ClipParameter& p = *call.draft().apply_pointwise("Clip", y).mutable_clip_param();
    p.set_min(*low->number());
    p.set_max(*high->number());
    return call.set_output(y);
  }
  if (low) y = arithmetic(call.draft(), "Max", y, *low);
  if (high) y = arithmetic(call.draft(), "Min", y, *high);
  call.set_output(y);
}

void dropout(Call& call) {
  const float ratio = call.has_input(1) ? call.number_at(1, "ratio") : call.number("ratio", 0.5F);
  const bool is_random = call.has_input(2) && call.number_at(2, "training_mode") != 0;
  if (!(ratio >= 0 && ratio < 1)) throw UserError("its ratio is {}, and must be at least 0 and below 1", ratio);
  if (!is_random || ratio == 0) call.pass_over("seed");
  Term y = call.input(0);
  if (ratio > 0) {
    caffe::DropoutParameter& p = *call.draft().apply_pointwise("Dropout", y).mutable_dropout_param();
    p.set_dropout_ratio(ratio);
    if (is_random) p.set_sample_weights_test(true);
  }
  call.set_output(y);
}

// And LogSoftmax.
void softmax(Call& call) {
  Term y = call.input(0);
  const Shape shape = y.shape();
  // Before opset 13, it runs over all the axes from `axis` on.
  const bool flattens = call.graph().opset < 13;
  const int axis = checked_axis(call.integer("axis", flattens ? 1 : -1), y.rank());
  if (flattens && shape.count(axis, shape.rank()) > shape[axis]) {
    y = reshaped(y, shape.sub(0, axis).append(shape.count(axis, shape.rank())));
  }
  const auto [step, shift] = call.draft().apply(call.node().op, y, {axis}, Shape(y.sample));
  if (axis + shift != 1) step.layer.mutable_softmax_param()->set_axis(axis + shift);
  call.set_output(reshaped(y, shape));
}

const RegisterOperators kActivations = {
    {"Abs", 1, plain},
    {"Neg", 1, plain},
    {"Sign", 1, plain},
    {"Floor", 1, plain},
    {"Ceil", 1, plain},
    {"Round", 1, plain},
    {"Reciprocal", 1, plain},
    {"Sqrt", 1, plain},
    {"Exp", 1, plain},
    {"Log", 1, plain},
    {"Sin", 1, plain},
    {"Cos", 1, plain},
    {"Erf", 1, plain},
    {"Relu", 1, plain},
    {"Sigmoid", 1, plain},
    {"Tanh", 1, plain},
    {"Softplus", 1, plain},
    {"HardSwish", 1, plain},
    {"Elu", 1, [](Call& call) { call.set_output(elu(call.draft(), call.input(0), call.number("alpha", 1))); }},
    {"Selu", 1, selu},
    {"Celu", 1, celu},
    {"LeakyRelu", 1, leaky_relu},
    {"PRelu", 2, prelu},
    {"ThresholdedRelu", 1, thresholded_relu},
    {"HardSigmoid", 1, hard_sigmoid},
    {"Gelu", 1, gelu},
    {"Swish", 1, swish},
    {"Mish", 1, mish},
    {"Softsign", 1, softsign},
    {"Clip", 3, clip},
    {"Dropout", 3, dropout},
    {"Softmax", 1, softmax},
    {"LogSoftmax", 1, softmax},
};

}  // namespace
}  // namespace cortado::importer
