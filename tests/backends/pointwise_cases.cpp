#include <fmt/ranges.h>

#include <cmath>
#include <numeric>

#include "backends/reference.h"
#include "ir/primitives.h"
#include "kernels/pointwise.h"

namespace cortado::op_table {
namespace {

constexpr double kInfinity = HUGE_VAL, kNan = NAN;

double truth(bool condition) { return condition ? 1 : 0; }

double evaluate(Fn fn, double a, double b, double c) {
  // clang-format off
  switch (fn) {
    case Fn::kNegate: return -a;
    case Fn::kAbs: return std::abs(a);
    case Fn::kSign: return truth(a > 0) - truth(a < 0);
    case Fn::kFloor: return std::floor(a);
    case Fn::kTrunc: return std::trunc(a);
    case Fn::kSqrt: return std::sqrt(a);
    case Fn::kRsqrt: return 1 / std::sqrt(a);
    case Fn::kExp: return std::exp(a);
    case Fn::kLog: return std::log(a);
    case Fn::kLog1p: return std::log1p(a);
    case Fn::kCos: return std::cos(a);
    case Fn::kTanh: return std::tanh(a);
    case Fn::kSigmoid: return 1 / (1 + std::exp(-a));
    case Fn::kNormalCdf: return std::erfc(-a / std::sqrt(2.0)) / 2;
    case Fn::kIsFinite: return truth(std::isfinite(a));
    case Fn::kRelu: return a < 0 ? 0 : a;
    case Fn::kAdd: return a + b;
    case Fn::kSubtract: return a - b;
    case Fn::kMultiply: return a * b;
    case Fn::kDivide: return a / b;
    case Fn::kPow: return std::pow(a, b);
    case Fn::kMinimum: return std::isnan(a) || std::isnan(b) ? kNan : std::min(a, b);
    case Fn::kMaximum: return std::isnan(a) || std::isnan(b) ? kNan : std::max(a, b);
    case Fn::kLess: return truth(a < b);
    case Fn::kLessEqual: return truth(a <= b);
    case Fn::kEqual: return truth(a == b);
    case Fn::kNotEqual: return truth(a != b);
    case Fn::kReluGradient: return a > 0 ? b : 0;
    default: return a != 0 ? b : c;
  }
  // clang-format on
}

Tensor applied(Trial& t, Fn fn, const std::vector<Tensor>& arguments) {
  std::vector<Operand> operands;
  operands.reserve(arguments.size());
  for (const Tensor& argument : arguments) operands.emplace_back(argument.value);
  return mapped(t, pointwise(fn, operands), arguments,
                [fn](double a, double b, double c) { return evaluate(fn, a, b, c); });
}

// Every Fn with operands, on one set of them.
void expect_every_function(Trial& t, const Tensor& a, const Tensor& b, const Tensor& c, bool angles) {
  for (auto i = static_cast<int>(Fn::kNegate); i <= static_cast<int>(Fn::kSelect); ++i) {
    const auto fn = static_cast<Fn>(i);
    if (fn == Fn::kCos && !angles) continue;
    std::vector<Tensor> arguments = {a, b, c};
    arguments.resize(fn < Fn::kAdd ? 1 : fn < Fn::kSelect ? 2 : 3);
    t.expect(name_of(fn), applied(t, fn, arguments));
  }
}

Case every_function() {
  return {"every function", [](Trial& t) {
            const Tensor a = t.matrix({1203}, between(-3, 3)), b = t.matrix({1203}, integers(-2, 2));
            expect_every_function(t, a, b, t.matrix({1203}), true);
          }};
}

Case special_numbers() {
  return {"every function of zeros, infinities and NaN", [](Trial& t) {
            const Numbers special = {0, 1, -1, 0.5, -2, kInfinity, -kInfinity, kNan};
            const Tensor a = t.matrix({1203}, cycle(special));
            const Tensor b = t.matrix({1203}, [=](double, int64_t i) { return special[i / 8 % 8]; });
            expect_every_function(t, a, b, t.matrix({1203}), false);
          }};
}

Case wide_range() {
  return {"elementary functions over a wide range", [](Trial& t) {
            const Tensor x =
                t.input({{4000}}, [](double u, int64_t i) { return std::exp(u * 24 - 19.6) * (i % 2 == 0 ? 1 : -1); });
            for (const Fn fn : {Fn::kExp, Fn::kTanh, Fn::kSigmoid, Fn::kLog1p})
              t.expect(name_of(fn), applied(t, fn, {x}));
            const Tensor positive = t.input({{4000}}, [](double u, int64_t) { return std::exp(u * 170 - 85); });
            for (const Fn fn : {Fn::kLog, Fn::kSqrt, Fn::kRsqrt}) t.expect(name_of(fn), applied(t, fn, {positive}));
          }};
}

// The shape of BatchNorm, Scale, a residual sum and ReLU.
Case per_channel(const Shape& shape) {
  return {"per-channel chain on " + shape.to_string(), [=](Trial& t) {
            const Shape channels = {1, shape[1], 1, 1};
            const Tensor x = t.image(shape), mean = t.input({channels}), variance = t.input({channels}, between(1, 3));
            const Tensor normal = multiplied(t, subtracted(t, x, mean), applied(t, Fn::kRsqrt, {variance}));
            t.expect("y", rectified(t, added(t, normal, t.image(shape))));
          }};
}

Case relayout(const Shape& shape) {
  return {"both layouts of " + shape.to_string(), [=](Trial& t) {
            t.expect_output("to row-major", t.image(shape));
            const Tensor x = t.input({shape});
            const Value copy = t.builder.copy(x.value, channels_last(4), t.builder.target().activation_type());
            t.expect("to channels-last", {copy, x.reference, x.unit});
          }};
}

void mixed_strides(Trial& t) {
  const Tensor a = permuted(t, t.matrix({5, 37, 6, 9}), {2, 0, 3, 1});
  const Tensor b = sliced(t, sliced(t, t.image({6, 8, 20, 40}), 1, 3, 8), 2, 1, 19, 2);
  t.expect("y", added(t, multiplied(t, a, sliced(t, b, 3, 2, 39)), t.input({{6, 1, 9, 1}})));
}

void unaligned_slices(Trial& t) {
  const Tensor x = t.image({2, 40, 9, 9}), line = t.matrix({3001});
  t.expect("channels", added(t, sliced(t, x, 1, 3, 19), sliced(t, x, 1, 24, 40)));
  t.expect("shifted", subtracted(t, sliced(t, line, 0, 1, 3001), sliced(t, line, 0, 0, 3000)));
}

void rows_and_columns(Trial& t) {
  t.expect("short rows", multiplied(t, t.matrix({700, 3}), t.matrix({700, 1})));
  t.expect("long rows", multiplied(t, t.matrix({5, 1100}), t.matrix({5, 1})));
  t.expect("outer sum", added(t, t.matrix({33, 1}), t.matrix({1, 48})));
  t.expect("scalar", multiplied(t, t.input({{}}), t.input({{}})));
}

// A backend may join two neighbouring functions.
void pairs_of_functions(Trial& t) {
  const Tensor c = t.matrix({700});
  for (const Fn inner : {Fn::kAdd, Fn::kSubtract, Fn::kMultiply}) {
    const auto fresh = [&] { return applied(t, inner, {t.matrix({700}), t.matrix({700})}); };
    const std::string name = name_of(inner);
    for (const Fn outer : {Fn::kAdd, Fn::kSubtract, Fn::kMultiply}) {
      t.expect(name + " before " + name_of(outer), applied(t, outer, {fresh(), c}));
      t.expect(name + " after " + name_of(outer), applied(t, outer, {c, fresh()}));
    }
    t.expect(name + " and relu", rectified(t, fresh()));
    t.expect(name + " and its slope", applied(t, Fn::kReluGradient, {rectified(t, fresh()), c}));
  }
}

void integer_inputs(Trial& t) {
  const Tensor bytes = t.input({{3, 3, 17, 16}, DType::kU8}, integers(0, 255));
  const Tensor labels = t.input({{3, 1, 17, 16}, DType::kI32}, integers(-1000, 100000));
  t.expect("y", subtracted(t, bytes, labels));
  t.expect("as bytes", {t.builder.copy(bytes.value, channels_last(4), DType::kU8), bytes.reference, bytes.unit});
}

// As the solver's update, in which outputs lie on inputs that other outputs still need.
void update_in_place(Trial& t) {
  const Shape shape = {20, 12, 3, 3};
  const Tensor weights = t.state("weights", shape), history = t.state("history", shape), rate = t.input({{}});
  const Tensor step = added(t, multiplied(t, history, rate), added(t, t.image(shape), weights));
  t.expect_stored("history", step);
  t.expect_stored("weights", subtracted(t, subtracted(t, weights, step), history));
}

void swap_states(Trial& t) {
  const Tensor a = t.state("a", {1500}), b = t.state("b", {1500});
  t.expect_stored("a", b);
  t.expect_stored("b", a);
}

// Every other piece is computed, and so could be written into its place.
Case concatenation(const Shape& pixels, const std::vector<int64_t>& channels) {
  return {fmt::format("concatenation of {} channels", channels), [=](Trial& t) {
            std::vector<Tensor> pieces;
            std::vector<Value> values;
            for (const int64_t count : channels) {
              const Tensor image = t.image(pixels.with(1, count));
              values.push_back(pieces.emplace_back(pieces.size() % 2 == 0 ? image : rectified(t, image)).value);
            }
            t.expect_output("y", t.derive(concat(values, 1), pieces, [&] {
              Reference result{{}, Numbers(pixels.count() * std::reduce(channels.begin(), channels.end()))};
              for (int64_t image = 0; image < pixels[0]; ++image) {
                for (const Tensor& piece : pieces) {
                  const int64_t size = piece.shape().count() / pixels[0];
                  const auto first = piece.numbers().begin() + image * size;
                  result.numbers.insert(result.numbers.end(), first, first + size);
                }
              }
              return result;
            }));
          }};
}

// They follow the row-major index, whatever the layout.
void random_numbers(Trial& t) {
  const Tensor key = t.input({{2}}, cycle({12345, 16777215}));
  for (const Shape& shape : {Shape{3, 16, 9, 7}, Shape{2501}}) {
    t.expect(shape.to_string(), t.derive(t.builder.uniform(key.value, 77, shape), {}, [&] {
      Reference result{Numbers(shape.count()), Numbers(shape.count())};
      for (unsigned i = 0; i < result.numbers.size(); ++i) result.numbers[i] = fn_random(i, 12345, 16777215, 77);
      return result;
    }));
  }
}

void custom_kernel(Trial& t) {
  const auto host = [](const KernelArguments& a) {
    for (int64_t i = 0; i < a.output_shapes[0].count(); ++i) a.outputs[0][i] = a.inputs[0][i] * a.inputs[1][0];
  };
  const Tensor x = t.image({2, 3, 4, 5}), factor = t.input({{1}});
  const Value y = custom({"scale", host, nullptr}, {x.value, factor.value}, {x.shape()})[0];
  t.expect_output("y", mapped(t, y, {x, factor}, [](double a, double b, double) { return a * b; }));
}

}  // namespace

// On a GPU each is one Map, which gathers vectors where the pieces allow.
std::vector<Case> joined_channel_cases() {
  return {concatenation({3, 1, 19, 17}, {8, 24}), concatenation({2, 1, 5, 7, 9}, {12, 4, 20, 4}),
          concatenation({2, 1, 23, 11}, {13, 3}), concatenation({3, 1, 301}, {1, 6, 10})};
}

std::vector<Case> pointwise_cases() {
  return {every_function(),
          special_numbers(),
          wide_range(),
          per_channel({4, 64, 19, 17}),
          per_channel({3, 3, 21, 11}),
          per_channel({2, 20, 7, 7}),
          per_channel({2, 1096, 3, 3}),
          relayout({3, 24, 13, 11}),
          relayout({2, 3, 32, 32}),
          {"permuted, stepped and broadcast operands", mixed_strides},
          {"slices that start off a vector", unaligned_slices},
          {"broadcast rows, columns and scalars", rows_and_columns},
          {"pairs of functions", pairs_of_functions},
          {"integer operands", integer_inputs},
          {"update in place", update_in_place},
          {"two states swap", swap_states},
          concatenation({2, 1, 5, 7}, {16, 5}),
          {"random numbers", random_numbers},
          {"custom kernel", custom_kernel}};
}

}  // namespace cortado::op_table
