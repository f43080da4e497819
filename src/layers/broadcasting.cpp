// Arithmetic as NumPy and ONNX have it, where shapes line up at their last axes and an axis of 1 stretches.

#include <numbers>

#include "ir/primitives.h"
#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

Shape broadcast_of_bottoms(const Shapes& s) {
  Shape shape;
  try {
    for (int i = 0; i < s.num_bottoms(); ++i) shape = broadcast_shapes(shape, s.bottom(i));
  } catch (UserError& error) {
    throw error.hint(
        "shapes line up at their last axes, and an axis of 1 stretches; Scale and Bias line up at any axis");
  }
  return shape;
}

// A function of two operands, of which one may be a number. One that `chains` takes any more bottoms in turn.
template <Value (*function)(Operand, Operand), bool chains = false>
class Binary : public Layer {
 public:
  explicit Binary(const LayerParameter& layer) : p_(layer.arithmetic_param()) {
    if (p_.has_scalar() != (layer.bottom_size() == 1)) {
      throw UserError("it needs either two bottoms, or one bottom and the scalar of arithmetic_param");
    }
    if (p_.scalar_first() && !p_.has_scalar()) throw UserError("scalar_first needs a scalar");
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, chains ? -1 : 2);
    s.expect_tops(1, 1);
    s.set_top(0, broadcast_of_bottoms(s));
  }
  void forward(Forward& f) const override {
    Value y = f.bottom(0);
    if (p_.has_scalar()) y = p_.scalar_first() ? function(p_.scalar(), y) : function(y, p_.scalar());
    for (int i = 1; i < f.num_bottoms(); ++i) y = function(y, f.bottom(i));
    f.set_top(0, y);
  }
  LayerTraits traits() const override { return {.summary = p_.has_scalar() ? fmt::format("{}", p_.scalar()) : ""}; }

 private:
  caffe::ArithmeticParameter p_;
};

// A comparison that sees the very numbers that are stored, and hands a NaN on.
template <Value (*holds)(Operand, Operand)>
Value compared(Operand a, Operand b) {
  const auto settled = [](const Operand& x) { return x.value ? Operand(stop_gradient(exact(x.value))) : x; };
  a = settled(a);
  b = settled(b);
  Value y = holds(a, b);
  for (const Operand& x : {a, b}) {
    if (x.value) y = keep_nan(x.value, y);
  }
  return y;
}

Value added(Operand a, Operand b) { return a + b; }
Value subtracted(Operand a, Operand b) { return a - b; }
Value multiplied(Operand a, Operand b) { return a * b; }
Value divided(Operand a, Operand b) { return a / b; }

using Add = Binary<added, true>;
CORTADO_REGISTER_LAYER(Add);
using Mul = Binary<multiplied, true>;
CORTADO_REGISTER_LAYER(Mul);
using Min = Binary<minimum, true>;
CORTADO_REGISTER_LAYER(Min);
using Max = Binary<maximum, true>;
CORTADO_REGISTER_LAYER(Max);
CORTADO_REGISTER_LAYER_AS(Sub, Binary<subtracted>);
CORTADO_REGISTER_LAYER_AS(Div, Binary<divided>);
CORTADO_REGISTER_LAYER_AS(Pow, Binary<pow>);
CORTADO_REGISTER_LAYER_AS(Equal, Binary<compared<equal>>);
CORTADO_REGISTER_LAYER_AS(Less, Binary<compared<less>>);
CORTADO_REGISTER_LAYER_AS(LessOrEqual, Binary<compared<less_equal>>);
CORTADO_REGISTER_LAYER_AS(Greater, Binary<compared<greater>>);
CORTADO_REGISTER_LAYER_AS(GreaterOrEqual, Binary<compared<greater_equal>>);

class Where final : public Layer {
 public:
  void infer(Shapes& s) const override {
    s.expect_bottoms(3, 3);
    s.expect_tops(1, 1);
    s.set_top(0, broadcast_of_bottoms(s));
  }
  void forward(Forward& f) const override {
    const Value condition = stop_gradient(f.bottom(0));
    f.set_top(0, keep_nan(condition, where(condition, f.bottom(1), f.bottom(2))));
  }
};
CORTADO_REGISTER_LAYER(Where);

template <Value (*function)(Value)>
class Unary final : public Layer {
 public:
  void infer(Shapes& s) const override { infer_same_shape(s); }
  void forward(Forward& f) const override { f.set_top(0, function(f.bottom(0))); }
};

Value negated(Value x) { return -x; }
Value reciprocal(Value x) { return 1 / x; }
Value rounded_down(Value x) { return floor(exact(x)); }
Value rounded_up(Value x) { return -floor(-exact(x)); }
Value sign_or_nan(Value x) { return keep_nan(stop_gradient(x), sign(x)); }
Value is_nan(Value x) { return not_equal(stop_gradient(x), stop_gradient(x)); }

// A half goes to the even neighbour.
Value rounded(Value x) {
  const Value lower = rounded_down(x), rest = exact(x) - lower, is_odd = lower - floor(lower * 0.5) * 2;
  return lower + where(equal(rest, 0.5), is_odd, greater(rest, 0.5));
}

// Near 0 the difference would lose its digits, so a series stands in for it.
Value error_function(Value narrow) {
  const Value x = exact(narrow), z = x * x;
  const Value series = x * (2 * std::numbers::inv_sqrtpi) * (1 + z * (-1.0 / 3 + z * (1.0 / 10 - z * (1.0 / 42))));
  return where(less(z, 1.0 / 16), series, normal_cdf(x * std::numbers::sqrt2) * 2 - 1);
}

CORTADO_REGISTER_LAYER_AS(Neg, Unary<negated>);
CORTADO_REGISTER_LAYER_AS(Sqrt, Unary<sqrt>);
CORTADO_REGISTER_LAYER_AS(Reciprocal, Unary<reciprocal>);
CORTADO_REGISTER_LAYER_AS(Erf, Unary<error_function>);
CORTADO_REGISTER_LAYER_AS(Floor, Unary<rounded_down>);
CORTADO_REGISTER_LAYER_AS(Ceil, Unary<rounded_up>);
CORTADO_REGISTER_LAYER_AS(Round, Unary<rounded>);
CORTADO_REGISTER_LAYER_AS(Sign, Unary<sign_or_nan>);
CORTADO_REGISTER_LAYER_AS(IsNaN, Unary<is_nan>);

// The last two axes are matrices, and the others a batch of them. A bottom of one axis is a row, or a column if it is
// the second.
class MatMul final : public Layer {
 public:
  explicit MatMul(const LayerParameter& layer) : p_(layer.matmul_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    s.expect_tops(1, 1);
    const Shape a = matrices(expect_axes(s, 0, p_.transpose_a() ? 2 : 1), 0);
    const Shape b = matrices(expect_axes(s, 1, p_.transpose_b() ? 2 : 1), 1);
    if (a[-1] != b[-2]) {
      throw UserError("the rows of bottom 0 ({}) have {} elements, but the columns of bottom 1 ({}) have {}",
                      s.bottom(0).to_string(), a[-1], s.bottom(1).to_string(), b[-2])
          .hint("matmul_param has transpose_a and transpose_b");
    }
    Shape top = broadcast_shapes(batch_of(a), batch_of(b));
    if (s.bottom(0).rank() > 1) top = top.append(a[-2]);
    if (s.bottom(1).rank() > 1) top = top.append(b[-1]);
    s.set_top(0, top);
  }
  void forward(Forward& f) const override {
    const Value a = operand(f, 0), b = operand(f, 1);
    if (batch_of(b.shape()).count() == 1) {
      return f.set_top(0, matmul(rows(a, -1), reshape(b, {b.shape()[-2], b.shape()[-1]})));
    }
    const Shape batch = broadcast_shapes(batch_of(a.shape()), batch_of(b.shape()));
    const auto in_one_batch = [&](Value x) {
      const Shape matrix{x.shape()[-2], x.shape()[-1]};
      return reshape(broadcast(x, batch.append(matrix)), Shape{batch.count()}.append(matrix));
    };
    f.set_top(0, matmul(in_one_batch(a), in_one_batch(b)));
  }

 private:
  static Shape batch_of(const Shape& shape) { return shape.sub(0, shape.rank() - 2); }
  bool transposes(int bottom) const { return bottom == 0 ? p_.transpose_a() : p_.transpose_b(); }
  Shape matrices(const Shape& shape, int bottom) const {
    if (shape.rank() == 1) return bottom == 0 ? Shape{1, shape[0]} : Shape{shape[0], 1};
    return transposes(bottom) ? shape.with(-2, shape[-1]).with(-1, shape[-2]) : shape;
  }
  Value operand(const Pass& pass, int bottom) const {
    const Value x = pass.bottom(bottom);
    return transposes(bottom) ? transpose(x) : reshape(x, matrices(x.shape(), bottom));
  }
  caffe::MatMulParameter p_;
};
CORTADO_REGISTER_LAYER(MatMul);

class Expand final : public Layer {
 public:
  explicit Expand(const LayerParameter& layer) : p_(layer.expand_param()) {
    if (!p_.has_shape() && layer.bottom_size() < 2)
      throw UserError("it needs a shape in expand_param, or a second bottom");
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 2);
    s.expect_tops(1, 1);
    s.set_top(0, broadcast_shapes(s.bottom(0), p_.has_shape() ? stated_shape(s) : s.bottom(1)));
  }
  void forward(Forward& f) const override { f.set_top(0, broadcast(f.bottom(0), f.top_shape(0))); }

 private:
  Shape stated_shape(const Shapes& s) const {
    std::vector<int64_t> dims(p_.shape().dim().begin(), p_.shape().dim().end());
    for (int axis = 0; axis < std::ssize(dims); ++axis) {
      if (dims[axis] == 0 && s.num_bottoms() == 2) dims[axis] = expect_axes(s, 1, axis + 1)[axis];
      if (dims[axis] > 0) continue;
      throw UserError("dim {} of the shape is {}", axis, dims[axis])
          .hint("a dim is a size, or 0 for that axis of a second bottom");
    }
    return Shape(dims);
  }
  caffe::ExpandParameter p_;
};
CORTADO_REGISTER_LAYER(Expand);

}  // namespace
}  // namespace cortado
