// Operators that combine tensors element by element.

#include <algorithm>
#include <cmath>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

int64_t quotient(int64_t a, int64_t b) {
  if (b == 0) throw UserError("it divides a whole number by 0");
  return b == -1 ? static_cast<int64_t>(0 - static_cast<uint64_t>(a)) : a / b;
}
int64_t remainder(int64_t a, int64_t b) { return b == -1 ? 0 : a - quotient(a, b) * b; }

// With the sign of the divisor.
template <typename Number>
Number floored(Number rest, Number divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
}

struct Formula {
  float (*on_floats)(float, float);
  int64_t (*on_integers)(int64_t, int64_t);  // null if they go through floats
  bool compares = false;
};

template <typename Operation>
constexpr Formula kWrapping = {
    [](float a, float b) { return Operation()(a, b); },
    [](int64_t a, int64_t b) {
      return static_cast<int64_t>(Operation()(static_cast<uint64_t>(a), static_cast<uint64_t>(b)));
    }};
template <typename Test>
constexpr Formula kComparing = {[](float a, float b) { return Test()(a, b) ? 1.F : 0.F; },
                                [](int64_t a, int64_t b) { return int64_t{Test()(a, b) ? 1 : 0}; }, true};

const Formula& formula_of(const std::string& op) {
  static const std::map<std::string, Formula> formulas = {
      {"Add", kWrapping<std::plus<>>},
      {"Sub", kWrapping<std::minus<>>},
      {"Mul", kWrapping<std::multiplies<>>},
      {"Div", {[](float a, float b) { return a / b; }, quotient}},
      {"Pow", {[](float a, float b) { return std::pow(a, b); }, nullptr}},
      {"Min", {[](float a, float b) { return std::min(a, b); }, [](int64_t a, int64_t b) { return std::min(a, b); }}},
      {"Max", {[](float a, float b) { return std::max(a, b); }, [](int64_t a, int64_t b) { return std::max(a, b); }}},
      {"Fmod", {[](float a, float b) { return std::fmod(a, b); }, remainder}},
      {"Mod",
       {[](float a, float b) { return floored(std::fmod(a, b), b); },
        [](int64_t a, int64_t b) { return floored(remainder(a, b), b); }}},
      {"Equal", kComparing<std::equal_to<>>},
      {"Less", kComparing<std::less<>>},
      {"LessOrEqual", kComparing<std::less_equal<>>},
      {"Greater", kComparing<std::greater<>>},
      {"GreaterOrEqual", kComparing<std::greater_equal<>>},
  };
  return formulas.at(op);
}

Constant fold(Folder& folder, const Formula& formula, const Constant& a, const Constant& b) {
  const Shape shape = broadcast_shape(a.shape, b.shape);
  const ElementType type = formula.compares ? ElementType::kBool : a.type;
  folder.spend(shape.count());
  if (a.integers && b.integers && formula.on_integers != nullptr) {
    const Constant x = folder.broadcast(a, shape), y = folder.broadcast(b, shape);
    Integers values(shape.count());
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = wrapped(formula.on_integers((*x.integers)[i], (*y.integers)[i]), type);
    }
    return integer_constant(shape, std::move(values), type);
  }
  const Constant x = folder.broadcast(folder.cast(a, ElementType::kFloat), shape);
  const Constant y = folder.broadcast(folder.cast(b, ElementType::kFloat), shape);
  std::vector<float> values(shape.count());
  std::ranges::transform(*x.floats, *y.floats, values.begin(), formula.on_floats);
  Constant result = float_constant(shape, std::move(values));
  result.name = a.learns ? a.name : b.name;
  result.learns = a.learns || b.learns;
  return folder.cast(result, type);
}

// A model does not say which of its constants were trained. Those that are added or multiplied are, unless they mask
// scores or normalise the channels of an image. Subtrahends, divisors, bounds and exponents are not.
bool goes_on_learning(const std::string& op, const Constant& x, bool meets_raw_input) {
  constexpr int64_t kImageChannels = 4;
  if (meets_raw_input && x.shape.count() <= kImageChannels) return false;
  return op == "Mul" ? x.learns : op == "Add" && is_trained_addend(x);
}

// The axes of x that a constant spans in full, if it has a size of 1 along all others.
std::optional<std::pair<int, int>> spanned_axes(const Shape& constant, const Shape& x) {
  int begin = 0, end = x.rank();
  while (begin < end && constant[begin] == 1) ++begin;
  while (begin < end && constant[end - 1] == 1) --end;
  if (constant.sub(begin, end) != x.sub(begin, end)) return std::nullopt;
  return std::pair(begin, end);
}

void enable_blob(caffe::LayerParameter& layer, Opening::For blob) {
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  caffe::LayerParameter::GetReflection()->ListFields(layer, &fields);
  // Beside its type, the layer has only its block of options.
  google::protobuf::Message& options = *caffe::LayerParameter::GetReflection()->MutableMessage(&layer, fields.back());
  const auto* field =
      options.GetDescriptor()->FindFieldByName(blob == Opening::For::kScale ? "scale_term" : "bias_term");
  options.GetReflection()->ClearField(&options, field);
  if (!field->default_value_bool()) options.GetReflection()->SetBool(&options, field, true);
}

// Makes the constant a blob of the layer that gives x, if that has room for it.
std::optional<Term> taken_up(Draft& draft, bool multiplies, Term x, const Constant& constant) {
  if (!x.opening || (x.opening->blob == Opening::For::kScale) != multiplies) return std::nullopt;
  const int begin = x.opening->axis, end = begin + x.opening->axes;
  const Shape shape = x.sample.sub(begin, end);
  if (constant.shape.sub(begin, end) != shape || constant.shape.count() != shape.count()) return std::nullopt;
  if (multiplies && !constant.learns && shape.count() == 1) return std::nullopt;
  Step& step = draft.step(x.blob);
  enable_blob(step.layer, x.opening->blob);
  draft.add_blob(step, {constant.reshaped(shape)});
  x.opening->blob = Opening::For::kBias;
  if (!multiplies) x.opening.reset();
  return x;
}

// A Scale or a Bias.
std::optional<Term> scaled_or_shifted(Draft& draft, bool multiplies, Term x, const Constant& constant) {
  const auto span = spanned_axes(constant.shape, x.sample);
  if (!span || (x.batch.axis >= span->first && x.batch.axis < span->second)) return std::nullopt;
  const auto [begin, end] = *span;
  const auto [step, shift] = draft.apply(multiplies ? "Scale" : "Bias", x, axes_between(begin, end), Shape(x.sample));
  const auto place = [&, axis = begin + shift, axes = end - begin](auto& p) {
    if (axes > 0 && axis != p.axis()) p.set_axis(axis);
    if (axes != p.num_axes()) p.set_num_axes(axes);
  };
  if (multiplies) place(*step.layer.mutable_scale_param());
  if (!multiplies) place(*step.layer.mutable_bias_param());
  draft.add_blob(step, {constant.reshaped(x.sample.sub(begin, end))});
  if (multiplies) x.opening = {Opening::For::kBias, begin, end - begin};
  return x;
}

Term in_layers(Draft& draft, const std::string& op, const Term& a, const Term& b) {
  broadcast_shape(a.shape(), b.shape());
  Operands operands = line_up(draft, {a, b});
  const Shape sample = broadcast_shape(operands.terms[0].sample, operands.terms[1].sample);
  if (!a.constant && !b.constant) {
    const bool is_plain_sum = op == "Add" && operands.terms[0].sample == operands.terms[1].sample;
    return apply_broadcasting(draft, is_plain_sum ? "Eltwise" : op, operands, sample);
  }

  Term &x = operands.terms[a.constant ? 1 : 0], &other = operands.terms[a.constant ? 0 : 1];
  Constant& constant = *other.constant;
  const bool is_affine = op == "Add" || op == "Mul";
  if (const auto y = is_affine ? taken_up(draft, op == "Mul", x, constant) : std::nullopt) return *y;
  constant.learns = goes_on_learning(op, constant, draft.step(x.blob).is_raw);
  if (const auto number = other.number()) {
    caffe::ArithmeticParameter& p = *draft.apply_pointwise(op, x).mutable_arithmetic_param();
    p.set_scalar(*number);
    if (a.constant && !is_affine) p.set_scalar_first(true);
    return x;
  }
  if (const auto y = is_affine ? scaled_or_shifted(draft, op == "Mul", x, constant) : std::nullopt) return *y;
  return apply_broadcasting(draft, op, operands, sample);
}

}  // namespace

bool is_trained_addend(const Constant& x) {
  constexpr float kMasked = -100;
  return x.learns && x.floats && std::ranges::none_of(*x.floats, [](float value) { return value <= kMasked; });
}

Term arithmetic(Draft& draft, const std::string& op, const Term& a, const Term& b) {
  const Formula& formula = formula_of(op);
  if (a.constant && b.constant) return fold(draft.folder(), formula, *a.constant, *b.constant);
  const bool is_exact = is_float(a.type) || formula.compares || op == "Min" || op == "Max";
  if (!is_exact && (op == "Pow" || (a.type != ElementType::kInt32 && a.type != ElementType::kInt64))) {
    throw UserError("Cortado computes in floats, and cannot import it for whole numbers of this type");
  }
  Term y = in_layers(draft, op, a, b);
  y.type = ElementType::kFloat;
  if (op == "Div" && !is_exact) y = truncated(draft, y);
  y.type = formula.compares ? ElementType::kBool : a.type;
  return y;
}

Term selected(Draft& draft, const Term& condition, const Term& a, const Term& b) {
  const Shape shape = broadcast_shape(condition.shape(), broadcast_shape(a.shape(), b.shape()));
  if (is_float(a.type) != is_float(b.type)) throw UserError("its two choices differ in type");
  if (condition.constant && a.constant && b.constant) {
    Folder& folder = draft.folder();
    const int64_t count = shape.count();
    const Constant tests = folder.broadcast(*condition.constant, shape);
    const auto flat = [&](const Term& x) { return folder.broadcast(*x.constant, shape).reshaped({count}); };
    const Constant both = folder.concat({flat(a), flat(b)}, 0, {2 * count});
    Integers picks(count);
    for (int64_t i = 0; i < count; ++i) picks[i] = tests.at(i) != 0 ? i : count + i;
    return folder.take(both, 0, picks).reshaped(shape);
  }
  const Operands operands = line_up(draft, {condition, a, b});
  Shape sample;
  for (const Term& x : operands.terms) sample = broadcast_shape(sample, x.sample);
  return apply_broadcasting(draft, "Where", operands, sample);
}

namespace {

void binary(Call& call) { call.set_output(arithmetic(call.draft(), call.node().op, call.input(0), call.input(1))); }

Term accumulated(Call& call, const std::string& op) {
  Term y = call.input(0);
  for (int i = 1; i < call.count_inputs(); ++i) y = arithmetic(call.draft(), op, y, call.input(i));
  return y;
}

void mean(Call& call) {
  call.set_output(arithmetic(call.draft(), "Div", accumulated(call, "Add"), number_term(call.count_inputs())));
}

void modulo(Call& call) {
  const Formula& formula = formula_of(call.flag("fmod") ? "Fmod" : "Mod");
  call.set_output(fold(call.folder(), formula, call.constant(0, "A"), call.constant(1, "B")));
}

void negate(Call& call, const Term& x) { call.set_output(arithmetic(call.draft(), "Equal", x, number_term(0))); }

void is_nan(Call& call) {
  Term y = call.input(0);
  if (y.constant) return negate(call, arithmetic(call.draft(), "Equal", y, y));
  call.draft().apply_pointwise("IsNaN", y);
  y.type = ElementType::kBool;
  call.set_output(y);
}

void where(Call& call) { call.set_output(selected(call.draft(), call.input(0), call.input(1), call.input(2))); }

const RegisterOperators kArithmetic = {
    {"Add", 2, binary},
    {"Sub", 2, binary},
    {"Mul", 2, binary},
    {"Div", 2, binary},
    {"Pow", 2, binary},
    {"Equal", 2, binary},
    {"Less", 2, binary},
    {"LessOrEqual", 2, binary},
    {"Greater", 2, binary},
    {"GreaterOrEqual", 2, binary},
    {"Min", Operator::kAnyNumber, [](Call& call) { call.set_output(accumulated(call, "Min")); }},
    {"Max", Operator::kAnyNumber, [](Call& call) { call.set_output(accumulated(call, "Max")); }},
    {"Sum", Operator::kAnyNumber, [](Call& call) { call.set_output(accumulated(call, "Add")); }},
    {"Mean", Operator::kAnyNumber, mean},
    {"Mod", 2, modulo},
    {"And", 2, [](Call& call) { call.set_output(accumulated(call, "Min")); }},
    {"Or", 2, [](Call& call) { call.set_output(accumulated(call, "Max")); }},
    {"Xor", 2, [](Call& call) { negate(call, accumulated(call, "Equal")); }},
    {"Not", 1, [](Call& call) { negate(call, call.input(0)); }},
    {"IsNaN", 1, is_nan},
    {"Where", 3, where},
};

}  // namespace
}  // namespace cortado::importer
