#include <cmath>

#include "ir/attention_ops.h"
#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// Scaled dot-product attention of several heads. Its bottoms are q, k and v or the three side by side, and then perhaps
// a bias for the scores.
class Attention final : public Layer {
 public:
  explicit Attention(const LayerParameter& layer)
      : p_(layer.attention_param()), operands_(layer.bottom_size() < 3 ? 1 : 3) {
    if (p_.has_heads()) expect_positive("heads", p_.heads());
    if (!std::isfinite(p_.scale())) throw UserError("scale is {}, and must be finite", p_.scale());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 4);
    s.expect_tops(1, 1);
    const int last = operands_ - 1;
    const Shape q = split_shape(s.bottom(0)), k = split_shape(s.bottom(last / 2)), v = split_shape(s.bottom(last));
    if (q.with(1, 1) != k.with(1, 1) || k.with(-1, 1) != v.with(-1, 1) ||
        s.bottom(0).rank() != s.bottom(last / 2).rank() || s.bottom(0).rank() != s.bottom(last).rank()) {
      throw UserError("q ({}), k ({}) and v ({}) do not fit together", s.bottom(0).to_string(), s.bottom(1).to_string(),
                      s.bottom(2).to_string())
          .hint("q and k may differ only in their number of tokens, and k and v only in their last axis");
    }
    if (s.num_bottoms() > operands_) check_bias(s.bottom(operands_), {q[0], q[-2], q[1], k[1]});
    s.set_top(0, s.bottom(0).with(-1, s.bottom(last)[-1] / (operands_ == 1 ? 3 : 1)));
  }
  void forward(Forward& f) const override { f.set_top(0, joined(heads(f).result(), f.top_shape(0))); }
  void backward(Backward& b) const override {
    const Value dy = b.top_grad(0);
    const Shape& top = dy.shape();
    const AttentionHeads::Gradients all = heads(b).gradients(
        top.rank() == 4 ? swapped(dy) : reshape(dy, {top[0], top[1], p_.heads(), top[2] / p_.heads()}));
    for (int i = 0; i < operands_; ++i) b.add_bottom_grad(i, joined(all.operands[i], b.bottom(i).shape()));
    if (all.bias) b.add_bottom_grad(operands_, all.bias);
  }
  LayerTraits traits() const override { return {.summary = p_.has_heads() ? fmt::format("{} heads", p_.heads()) : ""}; }

 private:
  static Value swapped(Value x) { return permute(x, {0, 2, 1, 3}); }
  static Value joined(Value x, const Shape& shape) { return shape.rank() == 4 ? swapped(x) : reshape(x, shape); }

  // [N, T, H, D], or packed, [N, T, 3, H, D].
  Shape split_shape(const Shape& bottom) const {
    if (bottom.rank() == 4 && operands_ == 3) {
      if (p_.has_heads() && p_.heads() != bottom[1]) {
        throw UserError("heads is {}, but the bottom {} has {}", p_.heads(), bottom.to_string(), bottom[1]);
      }
      return {bottom[0], bottom[2], bottom[1], bottom[3]};
    }
    if (bottom.rank() != 3) {
      throw UserError("a bottom is {}, and must be batch x tokens x features", bottom.to_string())
          .hint("separate q, k and v may also be batch x heads x tokens x features");
    }
    if (!p_.has_heads()) throw UserError("attention_param needs the number of heads");
    const Shape parts = operands_ == 1 ? Shape{3, p_.heads()} : Shape{p_.heads()};
    if (bottom[2] % parts.count() != 0) {
      throw UserError("the {} features of a bottom ({}) do not divide into {}{} heads", bottom[2], bottom.to_string(),
                      operands_ == 1 ? "q, k and v of " : "", p_.heads());
    }
    return bottom.sub(0, 2).append(parts).append(bottom[2] / parts.count());
  }
  static void check_bias(const Shape& bias, const Shape& scores) {
    bool fits = bias.rank() <= scores.rank();
    for (int axis = -1; fits && axis >= -bias.rank(); --axis) fits = bias[axis] == 1 || bias[axis] == scores[axis];
    if (fits) return;
    throw UserError("the last bottom ({}) is added to the scores, and does not broadcast to their shape, {}",
                    bias.to_string(), scores.to_string())
        .hint("that is batch x heads x queries x keys");
  }

  AttentionHeads heads(const Pass& pass) const {
    std::vector<Value> operands;
    for (int i = 0; i < operands_; ++i) {
      const Value x = pass.bottom(i);
      operands.push_back(x.shape().rank() == 4 ? swapped(x) : reshape(x, split_shape(x.shape())));
    }
    const float scale = p_.has_scale() ? p_.scale() : 1 / std::sqrt(static_cast<float>(operands[0].shape()[-1]));
    return {operands, pass.num_bottoms() > operands_ ? pass.bottom(operands_) : Value(), scale, p_.causal()};
  }

  caffe::AttentionParameter p_;
  int operands_;
};
CORTADO_REGISTER_LAYER(Attention);

}  // namespace
}  // namespace cortado
