// Sums and products of blobs.

#include <algorithm>
#include <optional>

#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

// Where the second operand of a Scale or a Bias, a blob or a second bottom, lines up with the first bottom.
class Alignment {
 public:
  Alignment(int axis, int num_axes, int bottoms) : axis_(axis), num_axes_(num_axes), has_blob_(bottoms == 1) {
    if (num_axes < -1) throw UserError("num_axes is {}, and must be at least 0, or -1 for all", num_axes);
  }

  // Checks the bottoms, sets the top, and returns the operand's shape.
  Shape infer(Shapes& s) const {
    s.expect_bottoms(1, 2);
    s.expect_tops(1, 1);
    const Shape& x = s.bottom(0);
    s.set_top(0, x);
    const int rank = s.num_bottoms() == 2 ? s.bottom(1).rank() : num_axes_;
    if (rank == 0) return {};
    const int begin = x.canonical_axis(axis_), end = rank < 0 ? x.rank() : begin + std::min(rank, x.rank() + 1);
    if (s.num_bottoms() == 2 && (end > x.rank() || x.sub(begin, end) != s.bottom(1))) {
      throw UserError("bottom 1 ({}) does not match bottom 0 ({}) from axis {} on", s.bottom(1).to_string(),
                      x.to_string(), begin);
    }
    if (end > x.rank()) {
      throw UserError("num_axes of {} from axis {} goes past the bottom ({})", rank, begin, x.to_string());
    }
    return x.sub(begin, end);
  }

  Value lined_up(const Pass& pass, Value operand) const {
    const Shape& x = pass.top_shape(0);
    return along(operand, operand.shape().rank() == 0 ? 0 : x.canonical_axis(axis_), x.rank());
  }
  Value operand(const Pass& pass) const {
    return lined_up(pass, pass.num_bottoms() == 2 ? pass.bottom(1) : pass.param(0));
  }
  static void add_operand_grad(Backward& b, Value gradient) {
    if (b.num_bottoms() == 2) return b.add_bottom_grad(1, gradient);
    b.add_param_grad(0, gradient);
  }

  // `scale` and `shift` are the indices of the layer's blobs that multiply and add, if it has only one bottom.
  LayerTraits traits(std::optional<int> scale, std::optional<int> shift) const {
    LayerTraits traits{.keeps_rows_apart = has_blob_ ? axis_ > 0 : axis_ == 0, .may_start_at_zero = true};
    if (has_blob_ && num_axes_ != 0) traits.channel_affine = {.axis = axis_, .scale = scale, .shift = shift};
    return traits;
  }

 private:
  int axis_, num_axes_;
  bool has_blob_;
};

class Scale final : public Layer {
 public:
  explicit Scale(const LayerParameter& layer)
      : p_(layer.scale_param()), alignment_(p_.axis(), p_.num_axes(), layer.bottom_size()) {}

  void infer(Shapes& s) const override {
    const Shape shape = alignment_.infer(s);
    if (s.num_bottoms() == 1) s.add_param(shape, p_.has_filler() ? to_filler(p_.filler()) : Filler{.value = 1});
    if (p_.bias_term()) s.add_param(shape, to_filler(p_.bias_filler()));
  }
  void forward(Forward& f) const override {
    const Value y = f.bottom(0) * alignment_.operand(f);
    f.set_top(0, p_.bias_term() ? y + alignment_.lined_up(f, f.param(bias_index(f))) : y);
  }
  void backward(Backward& b) const override {
    const Value dy = b.top_grad(0), scale = alignment_.operand(b);
    const Shape& shape = scale.shape();
    Alignment::add_operand_grad(b, sum_to(dy * b.bottom(0), shape));
    if (p_.bias_term()) b.add_param_grad(bias_index(b), sum_to(dy, shape));
    b.add_bottom_grad(0, dy * scale);
  }
  LayerTraits traits() const override { return alignment_.traits(0, p_.bias_term() ? std::optional(1) : std::nullopt); }

 private:
  static int bias_index(const Pass& pass) { return pass.num_bottoms() == 2 ? 0 : 1; }
  caffe::ScaleParameter p_;
  Alignment alignment_;
};
CORTADO_REGISTER_LAYER(Scale);

class Bias final : public Layer {
 public:
  explicit Bias(const LayerParameter& layer)
      : p_(layer.bias_param()), alignment_(p_.axis(), p_.num_axes(), layer.bottom_size()) {}

  void infer(Shapes& s) const override {
    const Shape shape = alignment_.infer(s);
    if (s.num_bottoms() == 1) s.add_param(shape, to_filler(p_.filler()));
  }
  void forward(Forward& f) const override { f.set_top(0, f.bottom(0) + alignment_.operand(f)); }
  LayerTraits traits() const override { return alignment_.traits(std::nullopt, 0); }

 private:
  caffe::BiasParameter p_;
  Alignment alignment_;
};
CORTADO_REGISTER_LAYER(Bias);

class Eltwise final : public Layer {
 public:
  explicit Eltwise(const LayerParameter& layer) : p_(layer.eltwise_param()) {
    if (p_.coeff_size() == 0) return;
    if (p_.coeff_size() != layer.bottom_size()) {
      throw UserError("there are {} values of coeff for {} bottoms", p_.coeff_size(), layer.bottom_size());
    }
    if (p_.operation() == caffe::EltwiseParameter::PROD) throw UserError("coeff is for SUM only");
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, -1);
    s.expect_tops(1, 1);
    for (int i = 1; i < s.num_bottoms(); ++i) {
      if (s.bottom(i) != s.bottom(0)) {
        throw UserError("bottom {} is {}, but bottom 0 is {}", i, s.bottom(i).to_string(), s.bottom(0).to_string());
      }
    }
    s.set_top(0, s.bottom(0));
  }
  void forward(Forward& f) const override {
    Value y = weighted(0, f.bottom(0));
    for (int i = 1; i < f.num_bottoms(); ++i) {
      const Value x = f.bottom(i);
      y = is_sum() ? y + weighted(i, x) : p_.operation() == caffe::EltwiseParameter::PROD ? y * x : maximum(y, x);
    }
    f.set_top(0, y);
  }
  void backward(Backward& b) const override {
    if (p_.operation() == caffe::EltwiseParameter::PROD) return product_gradients(b);
    if (p_.operation() == caffe::EltwiseParameter::MAX) return maximum_gradients(b);
    for (int i = 0; i < b.num_bottoms(); ++i) b.add_bottom_grad(i, weighted(i, b.top_grad(0)));
  }
  LayerTraits traits() const override {
    return {.keeps_rows_apart = true,
            .keeps_channels_apart = true,
            .summary = caffe::EltwiseParameter::EltwiseOp_Name(p_.operation())};
  }

 private:
  bool is_sum() const { return p_.operation() == caffe::EltwiseParameter::SUM; }
  Value weighted(int i, Value x) const { return is_sum() && p_.coeff_size() > 0 ? scaled(x, p_.coeff(i)) : x; }

  // A bottom's gradient takes the product of the bottoms before and after it. Dividing the top by it would fail at a
  // zero.
  static void product_gradients(Backward& b) {
    std::vector<Value> before = {b.top_grad(0)};
    for (int i = 1; i < b.num_bottoms(); ++i) before.push_back(before.back() * b.bottom(i - 1));
    Value after;
    for (int i = b.num_bottoms() - 1; i >= 0; --i) {
      b.add_bottom_grad(i, after ? before[i] * after : before[i]);
      after = after ? after * b.bottom(i) : b.bottom(i);
    }
  }
  // In a tie the second bottom beats the first, and a later one never displaces the holder.
  static void maximum_gradients(Backward& b) {
    std::vector<Value> holder = {b.bottom(0)};
    for (int i = 1; i + 1 < b.num_bottoms(); ++i) holder.push_back(maximum(holder.back(), b.bottom(i)));
    Value unclaimed = b.top_grad(0);
    for (int i = b.num_bottoms() - 1; i > 0; --i) {
      const Value wins = i == 1 ? greater_equal(b.bottom(i), holder[0]) : greater(b.bottom(i), holder[i - 1]);
      b.add_bottom_grad(i, where(wins, unclaimed, 0));
      unclaimed = where(wins, 0, unclaimed);
    }
    b.add_bottom_grad(0, unclaimed);
  }

  caffe::EltwiseParameter p_;
};
CORTADO_REGISTER_LAYER(Eltwise);

// SENet's a * x + y, with one a for each channel of each sample.
class Axpy final : public Layer {
 public:
  void infer(Shapes& s) const override {
    s.expect_bottoms(3, 3);
    s.expect_tops(1, 1);
    const Shape &a = expect_axes(s, 0, 2), &x = expect_axes(s, 1, 2);
    if (a.sub(0, 2) != x.sub(0, 2) || a.count(2, a.rank()) != 1 || s.bottom(2) != x) {
      throw UserError("the bottoms are {}, {} and {}, but must be N x C and twice N x C x H x W", a.to_string(),
                      x.to_string(), s.bottom(2).to_string());
    }
    s.set_top(0, x);
  }
  void forward(Forward& f) const override { f.set_top(0, f.bottom(1) * gate(f) + f.bottom(2)); }

 private:
  static Value gate(const Pass& pass) {
    return along(reshape(pass.bottom(0), pass.top_shape(0).sub(0, 2)), 0, pass.top_shape(0).rank());
  }
};
CORTADO_REGISTER_LAYER(Axpy);

// Sums away `axis` and all later axes.
class Reduction final : public Layer {
 public:
  explicit Reduction(const LayerParameter& layer) : p_(layer.reduction_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    s.set_top(0, s.bottom(0).split_at(p_.axis()).first);
  }
  void forward(Forward& f) const override {
    const Value x = exact(f.bottom(0));
    const Value terms = p_.operation() == Options::ASUM ? abs(x) : p_.operation() == Options::SUMSQ ? x * x : x;
    const Shape& shape = x.shape();
    f.set_top(0, scaled(sum(terms, axis_range(f.top_shape(0).rank(), shape.rank())), factor(f)));
  }

 private:
  using Options = caffe::ReductionParameter;
  double factor(const Pass& pass) const {
    const int64_t terms = pass.bottom(0).shape().count() / pass.top_shape(0).count();
    return p_.operation() == Options::MEAN ? p_.coeff() / static_cast<double>(terms) : p_.coeff();
  }
  Options p_;
};
CORTADO_REGISTER_LAYER(Reduction);

}  // namespace
}  // namespace cortado
