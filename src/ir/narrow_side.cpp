#include "ir/narrow_side.h"

#include <algorithm>

#include "ir/channel_algebra.h"
#include "ir/fusion.h"
#include "ir/primitives.h"

namespace cortado::narrow_side {
namespace {

// The algebra takes a dozen small kernels, which a smaller result does not pay for at the usual batch sizes. The limits
// leave the batch size out, so that a net has the same ops at every one and a smaller batch never needs more memory.
constexpr int64_t kLeastImageElements = 160 << 10, kMostGramTerms = int64_t{1} << 28;
constexpr const char* kOuterProducts = "outer products";

// fp16 lacks the range for W' b W.
bool is_wanted(Value peer) {
  const Target& target = peer.builder().target();
  return target.fuses_convolutions() && target.precision != Precision::kFp16;
}

bool are_all_but_channels(const Shape& shape, const std::vector<int>& axes) {
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const bool is_named = std::ranges::any_of(axes, [&](int each) { return shape.canonical_axis(each) == axis; });
    if (shape[axis] > 1 && is_named == (axis == 1)) return false;
  }
  return true;
}

bool is_same(Value a, Value b) { return a.builder().view(a) == b.builder().view(b); }
double pixels_of(Value x) { return static_cast<double>(x.shape().with(1, 1).count()); }
Value as_matrix(Value weights) { return reshape(weights, {weights.shape()[0], weights.shape()[1]}); }
Value as_column(Value per_channel) { return reshape(per_channel, {per_channel.shape().count(), 1}); }
Value as_row(Value per_channel) { return reshape(per_channel, {1, per_channel.shape().count()}); }
Value as_channels(Value numbers, Value image) {
  return along(reshape(numbers, {numbers.shape().count()}), 1, image.shape().rank());
}

Value channel_sums(Value x) {
  std::vector<int> axes = row_major(x.shape().rank());
  axes.erase(axes.begin() + 1);
  return cortado::sum(x, axes);
}

Value float_product(Value a, Value b, bool in_float) {
  Builder& builder = a.builder();
  const bool by_columns = !builder.view(a).is_dense(row_major(2));
  const auto dense = [&](Value x) { return builder.dense(x, row_major(2), DType::kF32); };
  const Value left = by_columns ? transpose(dense(transpose(a))) : dense(a);
  const Shape shape{a.shape()[0], b.shape()[1]};
  return reshape(builder.emit(MatmulOp{in_float}, in_float ? "matmul in float" : "matmul of floats",
                              {along(left, 1, 3), along(dense(b), 1, 3)},
                              {{Shape{1}.append(shape), DType::kF32, row_major(3)}})[0],
                 shape);
}

// x * weights, as the Builder has it.
struct Product {
  Value x, weights;
  ConvolutionGeometry geometry;

  static std::optional<Product> behind(Value y) {
    const Op* op = defining_op(y);
    if (op == nullptr || !is_pixel_product(*op) || op->as<ConvolutionOp>()->kind != ConvolutionOp::Kind::kForward) {
      return std::nullopt;
    }
    Builder& builder = y.builder();
    return Product{builder.wrap(op->inputs[0]), without_copies(builder.wrap(op->inputs[1])),
                   op->as<ConvolutionOp>()->geometry};
  }

  bool pays() const {
    const Target& target = x.builder().target();
    const int64_t narrow = weights.shape()[1], wide = weights.shape()[0];
    const int64_t image = wide * x.shape().count(2, x.shape().rank());
    if (narrow % 8 != 0 || wide % 8 != 0 || wide < 2 * narrow || pixels_of(x) <= 1) return false;
    const int64_t gram_terms = wide * narrow * narrow;
    return target.always_fuse || (image >= kLeastImageElements && gram_terms <= std::min(kMostGramTerms, 1024 * image));
  }

  Value dense(Value image) const {
    Builder& builder = x.builder();
    return builder.dense(image, channels_last(image.shape().rank()), builder.target().activation_type());
  }
  // u' x, in float32.
  Value outer_products(Value u) const {
    const Shape shape = weights.shape().with(0, u.shape()[1]);
    return as_matrix(x.builder().emit(ConvolutionOp{ConvolutionOp::Kind::kWeightGradient, geometry}, kOuterProducts,
                                      {x, dense(u)}, {{shape, DType::kF32, channels_last(shape.rank())}})[0]);
  }
  // W G. Where channels are alike, the variance is a small difference of its terms, so tf32 would not do.
  Value weighted_gram() const { return float_product(as_matrix(weights), outer_products(x), /*in_float=*/true); }

  Value mean_of_x() const { return channel_sums(x) * (1 / pixels_of(x)); }
  Product centred() const { return {dense(x - mean_of_x()), weights, geometry}; }
  Value apply(Value image, Value matrix) const {
    return convolution(image, along(matrix, 0, x.shape().rank()), geometry);
  }
};

// Whether the value is some z whose moments were taken here.
bool is_centred_result(Value z) {
  const std::optional<Product> product = Product::behind(z);
  return product && z.builder().was_emitted(kOuterProducts, {product->x, product->x}) && product->pays();
}

// A widening product with an optional bias.
struct Widening {
  Product product;
  Value bias;

  static std::optional<Widening> behind(Value y) {
    if (!is_wanted(y)) return std::nullopt;
    Value bias;
    if (const auto step = arithmetic_behind(y);
        step && step->fn == Fn::kAdd && step->a.value && step->b.value && is_per_channel(step->b)) {
      y = step->a.value;
      bias = compact(step->b.value);
    }
    const std::optional<Product> product = Product::behind(y);
    if (!product || !product->pays()) return std::nullopt;
    return Widening{*product, bias};
  }

  Value mean() const {
    const Value mean =
        as_channels(cortado::sum(as_matrix(product.weights) * as_row(product.mean_of_x()), {1}), product.x);
    return bias ? mean + bias : mean;
  }
};

// dy = a u + b z + k.
struct Gradient {
  Product centred;
  Value u, a, b, k;

  static std::optional<Gradient> of(Value dy) {
    if (!is_wanted(dy)) return std::nullopt;
    const std::optional<LinearForm> form = as_linear_form(dy, is_centred_result);
    if (!form || form->terms.size() != 2) return std::nullopt;
    const int z = is_centred_result(form->terms[0].tensor) ? 0 : 1;
    const auto& [u, a] = form->terms[1 - z];
    if (is_centred_result(u)) return std::nullopt;
    return Gradient{*Product::behind(form->terms[z].tensor), u, a, form->terms[z].factor, form->offset};
  }

  // z adds up to nothing.
  Value total() const { return a * channel_sums(u) + k * pixels_of(u); }
};

bool is_plain(const ConvolutionGeometry& g, const Product& product) {
  return g.groups == 1 && g.stride == product.geometry.stride && g.pad == product.geometry.pad;
}

}  // namespace

std::optional<Moments> moments(Value y, const std::vector<int>& axes) {
  const std::optional<Widening> widening = are_all_but_channels(y.shape(), axes) ? Widening::behind(y) : std::nullopt;
  if (!widening) return std::nullopt;
  const Product centred = widening->product.centred();
  const Value squares = cortado::sum(centred.weighted_gram() * as_matrix(centred.weights), {1});
  return Moments{widening->mean(), as_channels(maximum(squares * (1 / pixels_of(y)), 0), y)};
}

Value difference(Value y, Value mean) {
  const std::optional<Widening> widening = is_per_channel(mean) ? Widening::behind(y) : std::nullopt;
  if (!widening || !is_same(mean, widening->mean())) return {};
  const Product centred = widening->product.centred();
  return convolution(centred.x, centred.weights, centred.geometry);
}

Value sum(Value x, const std::vector<int>& axes) {
  if (!is_wanted(x) || x.shape().rank() < 3 || !are_all_but_channels(x.shape(), axes)) return {};
  const std::optional<Arithmetic> step = arithmetic_behind(x);
  if (step && step->fn == Fn::kMultiply && !is_per_channel(step->a) && !is_per_channel(step->b)) {
    for (const auto& [u, z] : {std::pair(step->a.value, step->b.value), std::pair(step->b.value, step->a.value)}) {
      if (!is_centred_result(z)) continue;
      const Product centred = *Product::behind(z);
      return as_channels(cortado::sum(centred.outer_products(without_copies(u)) * as_matrix(centred.weights), {1}), x);
    }
  }
  const std::optional<Gradient> gradient = Gradient::of(x);
  return gradient ? gradient->total() : Value();
}

Value data_gradient(Value dy, Value weights, const ConvolutionGeometry& geometry) {
  const std::optional<Gradient> g = Gradient::of(dy);
  if (!g || !is_plain(geometry, g->centred) || !is_same(without_copies(weights), g->centred.weights)) return {};
  const Product& centred = g->centred;
  const Value w = as_matrix(centred.weights);
  const Value through_u = centred.apply(g->u, transpose(w * as_column(g->a)));
  const Value through_z = centred.apply(centred.x, float_product(transpose(w), w * as_column(g->b), false));
  return through_u + through_z + as_channels(cortado::sum(w * as_column(g->k), {0}), dy);
}

Value weight_gradient(Value x, Value dy, const Shape& weights_shape, const ConvolutionGeometry& geometry) {
  const std::optional<Gradient> g = Gradient::of(dy);
  if (!g || !is_plain(geometry, g->centred) || weights_shape != g->centred.weights.shape()) return {};
  const Product& centred = g->centred;
  const Product product{centred.dense(x), centred.weights, centred.geometry};
  if (!is_same(product.centred().x, centred.x)) return {};
  return reshape(centred.outer_products(g->u) * as_column(g->a) + centred.weighted_gram() * as_column(g->b) +
                     as_column(g->total()) * as_row(product.mean_of_x()),
                 weights_shape);
}

}  // namespace cortado::narrow_side
