// Products of matrices.

#include <algorithm>
#include <cctype>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

// x times a matrix of weights, which is inputs x outputs, or else outputs x inputs.
Term linear(Draft& draft, const Term& x, Constant weights, bool inputs_first) {
  const int last = checked_axis(-1, x.rank());
  const int64_t inputs = weights.shape[inputs_first ? 0 : 1], outputs = weights.shape[inputs_first ? 1 : 0];
  if (x.shape()[last] != inputs) {
    throw UserError("it cannot multiply {} by weights for {} inputs", x.shape().to_string(), inputs);
  }
  keep_samples_apart(x, {last});
  weights.learns = true;
  const Shape sample = x.sample.with(last, outputs);

  // Rows stay where the blob has them. Along the channels of an image, that makes a 1 x 1 convolution.
  auto place = x.sample.count() > inputs ? draft.locate(x, last) : std::nullopt;
  const Shape from = place ? draft.step(x.blob).top : Shape();
  const bool convolves = place && from.rank() == 4 && place->axis == 1;
  Term y = x;
  if (place && place->unit == 1 && (convolves || place->axis + 1 == from.rank())) {
    y = result_of(draft.add(convolves ? "Convolution" : "InnerProduct", {x.blob}, from.with(place->axis, outputs)),
                  sample, x);
    y.layout = resize_axis(std::move(place->loops), last, outputs);
  } else {
    draft.apply("InnerProduct", y, {last}, sample);
  }
  Step& step = draft.step(y.blob);
  Shape shape{outputs, inputs};
  if (step.layer.type() == "Convolution") {
    caffe::ConvolutionParameter& p = *step.layer.mutable_convolution_param();
    p.set_num_output(outputs);
    p.add_kernel_size(1);
    p.set_bias_term(false);
    shape = shape.append({1, 1});
  } else {
    caffe::InnerProductParameter& p = *step.layer.mutable_inner_product_param();
    p.set_num_output(outputs);
    p.set_bias_term(false);
    if (step.top.rank() != 2) p.set_axis(-1);
  }
  draft.add_blob(step, {.values = weights.reshaped(shape), .transposed = inputs_first});
  y.opening = {Opening::For::kBias, last, 1};
  return y;
}

Term multiplied(Draft& draft, const Term& a, const Term& b) {
  if (!is_float(a.type)) throw UserError("Cortado can import it only for floats");
  if (b.constant && b.rank() == 2) return linear(draft, a, *b.constant, true);
  const Shape left = a.shape(), right = b.shape();
  if (left[-1] != right[right.rank() == 1 ? 0 : -2]) {
    throw UserError("it cannot multiply {} by {}", left.to_string(), right.to_string());
  }
  if (a.rank() == 1) {
    const Term y = multiplied(draft, reshaped(a, with_rank(left, 2)), b);
    return reshaped(y, without_axes(y.shape(), {y.rank() - (b.rank() == 1 ? 1 : 2)}));
  }
  if (b.rank() == 1) {
    const Term y = multiplied(draft, a, reshaped(b, right.append(1)));
    return reshaped(y, without_axes(y.shape(), {y.rank() - 1}));
  }
  keep_samples_apart(a, {a.rank() - 2, a.rank() - 1});
  keep_samples_apart(b, {b.rank() - 2, b.rank() - 1});
  broadcast_shape(left.sub(0, a.rank() - 2), right.sub(0, b.rank() - 2));
  const Operands operands = line_up(draft, {a, b});
  const Shape &x = operands.terms[0].sample, &y = operands.terms[1].sample;
  const Shape stack = broadcast_shape(x.sub(0, x.rank() - 2), y.sub(0, y.rank() - 2));
  return apply_broadcasting(draft, "MatMul", operands, stack.append({x[-2], y[-1]}), 2);
}

void gemm(Call& call) {
  Draft& draft = call.draft();
  const Term& b = call.input(1);
  if (call.input(0).rank() != 2 || b.rank() != 2) throw UserError("its inputs A and B must be matrices");
  const Term a = call.flag("transA") ? with_last_axes_swapped(draft, call.input(0)) : call.input(0);
  const bool swaps = call.flag("transB");
  Term y = b.constant && is_float(a.type) ? linear(draft, a, *b.constant, !swaps)
                                          : multiplied(draft, a, swaps ? with_last_axes_swapped(draft, b) : b);
  const float alpha = call.number("alpha", 1), beta = call.number("beta", 1);
  if (alpha != 1) y = arithmetic(draft, "Mul", y, number_term(alpha));
  if (!call.has_input(2) || beta == 0) return call.set_output(y);
  const Term c = call.input(2).constant ? call.weights(2, "C") : call.input(2);
  call.set_output(arithmetic(draft, "Add", y, beta == 1 ? c : arithmetic(draft, "Mul", c, number_term(beta))));
}

// An operand of Einsum, with a letter for each axis.
struct Lettered {
  Term term;
  std::string letters;

  bool has(char letter) const { return letters.find(letter) != std::string::npos; }
  Shape sizes(const std::string& of) const {
    Shape shape;
    for (const char letter : of) shape = shape.append(term.shape()[static_cast<int>(letters.find(letter))]);
    return shape;
  }
  // Sums over the other letters.
  Term arranged(Draft& draft, const std::string& wanted) const {
    Axes order;
    for (const char letter : wanted) order.push_back(static_cast<int>(letters.find(letter)));
    for (int axis = 0; axis < term.rank(); ++axis) {
      if (std::ranges::count(order, axis) == 0) order.push_back(axis);
    }
    const Axes summed = axes_between(static_cast<int>(wanted.size()), term.rank());
    return reduced(draft, caffe::ReduceParameter::SUM, transposed(draft, term, order), summed, false);
  }
};

void einsum(Call& call) {
  Draft& draft = call.draft();
  std::string equation = call.required<std::string>("equation");
  std::erase(equation, ' ');
  const auto refusal = [&] {
    return UserError("Cortado cannot import the equation '{}' for these inputs", equation)
        .hint("it needs one or two operands, a '->', no '...', and no letter twice in one operand");
  };
  const auto checked = [&](const std::string& letters) {
    const auto is_alone = [&](unsigned char c) { return std::isalpha(c) != 0 && std::ranges::count(letters, c) == 1; };
    if (letters.size() > Shape::kMaxAxes || !std::ranges::all_of(letters, is_alone)) throw refusal();
    return letters;
  };
  const size_t arrow = equation.find("->"), comma = std::min(equation.find(','), arrow);
  if (arrow == std::string::npos || call.has_input(1) != (comma < arrow)) throw refusal();
  const std::string result = checked(equation.substr(arrow + 2));
  const Lettered a{call.input(0), checked(equation.substr(0, comma))};
  const Lettered b =
      comma < arrow ? Lettered{call.input(1), checked(equation.substr(comma + 1, arrow - comma - 1))} : Lettered();
  if (a.term.rank() != std::ssize(a.letters) || b.term.rank() != std::ssize(b.letters)) throw refusal();

  std::string stack, rows, columns, inner;
  for (const char letter : result) {
    if (!a.has(letter) && !b.has(letter)) throw refusal();
    (!b.has(letter) ? rows : !a.has(letter) ? columns : stack) += letter;
  }
  if (comma == arrow) return call.set_output(a.arranged(draft, result));
  for (const char letter : a.letters) {
    if (b.has(letter) && result.find(letter) == std::string::npos) inner += letter;
  }
  if (a.sizes(stack + inner) != b.sizes(stack + inner)) throw refusal();
  const int64_t depth = a.sizes(inner).count();
  const Term left =
      reshaped(a.arranged(draft, stack + rows + inner), a.sizes(stack).append({a.sizes(rows).count(), depth}));
  const Term right =
      reshaped(b.arranged(draft, stack + inner + columns), b.sizes(stack).append({depth, b.sizes(columns).count()}));
  const Term y = reshaped(multiplied(draft, left, right), a.sizes(stack + rows).append(b.sizes(columns)));
  call.set_output(Lettered{y, stack + rows + columns}.arranged(draft, result));
}

const RegisterOperators kMatrices = {
    {"MatMul", 2, [](Call& call) { call.set_output(multiplied(call.draft(), call.input(0), call.input(1))); }},
    {"Gemm", 3, gemm},
    {"Einsum", 2, einsum},
};

}  // namespace
}  // namespace cortado::importer
