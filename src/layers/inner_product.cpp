// Products with a matrix of weights.

#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// y = x W + b, where each row of x is the bottom flattened from `axis` on.
class InnerProduct final : public Layer {
 public:
  explicit InnerProduct(const LayerParameter& layer) : p_(layer.inner_product_param()) {
    expect_positive("num_output", p_.num_output());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    const auto [outer, inner] = s.bottom(0).split_at(p_.axis());
    const int64_t n = p_.num_output(), k = inner.count();
    s.add_param(p_.transpose() ? Shape{k, n} : Shape{n, k}, to_filler(p_.weight_filler()));
    if (p_.bias_term()) s.add_param(Shape{n}, to_filler(p_.bias_filler()));
    s.set_top(0, outer.append(n));
  }
  void forward(Forward& f) const override {
    // The bias and its gradient are in the top's shape, so that they fuse with the layers around.
    const Value y = reshape(matmul(rows(f.bottom(0), p_.axis()), weights(f)), f.top_shape(0));
    f.set_top(0, p_.bias_term() ? y + f.param(1) : y);
  }
  void backward(Backward& b) const override {
    const Value x = rows(b.bottom(0), p_.axis()), dy = rows(b.top_grad(0), -1);
    if (p_.bias_term()) b.add_param_grad(1, sum_to(b.top_grad(0), b.param(1).shape()));
    // Each product frees one operand and makes a gradient of the other's size, so the smaller gradient comes first.
    const auto bottom_gradient = [&] { return matmul(dy, transpose(weights(b))); };
    const Value dx = x.shape().count() < b.param(0).shape().count() ? bottom_gradient() : Value();
    b.add_param_grad(0, p_.transpose() ? matmul(transpose(x), dy) : matmul(transpose(dy), x));
    b.add_bottom_grad(0, dx ? dx : bottom_gradient());
  }
  LayerTraits traits() const override {
    return {.linear = LayerTraits::Linear{.axis = -1, .transposed = p_.transpose()}, .keeps_rows_apart = p_.axis() > 0};
  }

 private:
  Value weights(const Pass& pass) const { return p_.transpose() ? pass.param(0) : transpose(pass.param(0)); }
  caffe::InnerProductParameter p_;
};
CORTADO_REGISTER_LAYER(InnerProduct);

// An InnerProduct of one-hot rows, which are given by their indices.
class Embed final : public Layer {
 public:
  explicit Embed(const LayerParameter& layer) : p_(layer.embed_param()) {
    expect_positive("num_output", p_.num_output());
    expect_positive("input_dim", p_.input_dim());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    s.add_param(Shape{p_.input_dim(), p_.num_output()}, to_filler(p_.weight_filler()));
    if (p_.bias_term()) s.add_param(Shape{p_.num_output()}, to_filler(p_.bias_filler()));
    s.set_top(0, s.bottom(0).append(p_.num_output()));
  }
  void forward(Forward& f) const override {
    const Value index = indices(f);
    f.require(greater_equal(index, 0) * less(index, p_.input_dim()), index,
              fmt::format("index {{}} is out of range for an input_dim of {}", p_.input_dim()));
    const Value y = gather(f.param(0), 0, along(index, 0, 2));
    f.set_top(0, p_.bias_term() ? y + f.param(1) : y);
  }
  LayerTraits traits() const override { return {.keeps_rows_apart = true, .has_sparse_gradients = true}; }

 private:
  static Value indices(const Pass& pass) { return reshape(exact(pass.bottom(0)), {pass.bottom(0).shape().count()}); }
  caffe::EmbedParameter p_;
};
CORTADO_REGISTER_LAYER(Embed);

}  // namespace
}  // namespace cortado
