// Layers that map each element on its own.

#include <cmath>

#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {
namespace {

class Activation : public Layer {
 public:
  void infer(Shapes& s) const override { infer_same_shape(s); }
  LayerTraits traits() const override { return {.keeps_rows_apart = true}; }
};

// An activation that may give infinity or NaN for a finite bottom, such as the zeros of a padded row.
class UnboundedActivation : public Activation {
 public:
  LayerTraits traits() const override { return {}; }
};

LayerTraits rectifier_traits(float slope) {
  return {.activation = slope == 0 ? LayerTraits::Activation::kRectifier : LayerTraits::Activation::kNone,
          .keeps_rows_apart = true};
}

Value rectify(Value x, float slope) { return slope == 0 ? relu(x) : where(greater(x, 0), x, x * slope); }

// The top has the bottom's sign unless the slope is negative. Reading it lets the bottom's memory go.
Value rectify_gradient(const Backward& b, float slope) {
  const Value dy = b.top_grad(0);
  if (slope == 0) return relu_gradient(b.top(0), dy);
  return where(greater(slope > 0 ? b.top(0) : b.bottom(0), 0), dy, dy * slope);
}

class ReLU final : public Activation {
 public:
  explicit ReLU(const LayerParameter& layer) : slope_(layer.relu_param().negative_slope()) {}

  void forward(Forward& f) const override { f.set_top(0, rectify(f.bottom(0), slope_)); }
  void backward(Backward& b) const override { b.add_bottom_grad(0, rectify_gradient(b, slope_)); }
  LayerTraits traits() const override { return rectifier_traits(slope_); }

 private:
  float slope_;
};
CORTADO_REGISTER_LAYER(ReLU);

class ReLU6 final : public Activation {
 public:
  explicit ReLU6(const LayerParameter& layer) : slope_(layer.relu6_param().negative_slope()) {}

  void forward(Forward& f) const override { f.set_top(0, minimum(rectify(f.bottom(0), slope_), kCap)); }
  void backward(Backward& b) const override {
    b.add_bottom_grad(0, where(less(b.top(0), kCap), rectify_gradient(b, slope_), 0));
  }
  LayerTraits traits() const override { return rectifier_traits(slope_); }

 private:
  static constexpr float kCap = 6;
  float slope_;
};
CORTADO_REGISTER_LAYER(ReLU6);

// A ReLU that learns its negative slope, one for each channel or one for all.
class PReLU final : public Layer {
 public:
  explicit PReLU(const LayerParameter& layer) : p_(layer.prelu_param()) {}

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    const int64_t channels = expect_axes(s, 0, 2)[1];
    s.add_param(p_.channel_shared() ? Shape{} : Shape{channels},
                p_.has_filler() ? to_filler(p_.filler()) : Filler{.value = 0.25F});
  }
  void forward(Forward& f) const override {
    const Value x = f.bottom(0);
    f.set_top(0, where(greater(x, 0), x, x * slopes(f)));
  }
  void backward(Backward& b) const override {
    const Value x = b.bottom(0), dy = b.top_grad(0), slope = slopes(b);
    b.add_bottom_grad(0, where(greater(x, 0), dy, dy * slope));
    b.add_param_grad(0, sum_to(dy * minimum(x, 0), slope.shape()));
  }
  LayerTraits traits() const override { return {.keeps_rows_apart = true}; }

 private:
  static Value slopes(const Pass& pass) { return along(pass.param(0), 1, pass.top_shape(0).rank()); }
  caffe::PReLUParameter p_;
};
CORTADO_REGISTER_LAYER(PReLU);

class ELU final : public Activation {
 public:
  explicit ELU(const LayerParameter& layer) : alpha_(layer.elu_param().alpha()) {}

  void forward(Forward& f) const override {
    const Value x = f.bottom(0);
    f.set_top(0, where(greater(x, 0), x, scaled(exp(x) - 1, alpha_)));
  }
  void backward(Backward& b) const override {
    const Value y = b.top(0), dy = b.top_grad(0);
    b.add_bottom_grad(0, where(greater(alpha_ >= 0 ? y : b.bottom(0), 0), dy, dy * (y + alpha_)));
  }

 private:
  float alpha_;
};
CORTADO_REGISTER_LAYER(ELU);

class Sigmoid final : public Activation {
 public:
  void forward(Forward& f) const override { f.set_top(0, sigmoid(f.bottom(0))); }
  LayerTraits traits() const override {
    return {.activation = LayerTraits::Activation::kSigmoid, .keeps_rows_apart = true};
  }
};
CORTADO_REGISTER_LAYER(Sigmoid);

class TanH final : public Activation {
 public:
  void forward(Forward& f) const override { f.set_top(0, tanh(f.bottom(0))); }
};
CORTADO_REGISTER_LAYER(TanH);

class AbsVal final : public Activation {
 public:
  void forward(Forward& f) const override { f.set_top(0, abs(f.bottom(0))); }
};
CORTADO_REGISTER_LAYER(AbsVal);

// log(1 + e^x), in a form that does not overflow.
class BNLL final : public Activation {
 public:
  void forward(Forward& f) const override { f.set_top(0, relu(f.bottom(0)) + log1p(exp(-abs(f.bottom(0))))); }
  void backward(Backward& b) const override { b.add_bottom_grad(0, b.top_grad(0) * sigmoid(b.bottom(0))); }
};
CORTADO_REGISTER_LAYER(BNLL);

// x * sigmoid(beta * x).
class Swish final : public Activation {
 public:
  explicit Swish(const LayerParameter& layer) : beta_(layer.swish_param().beta()) {}

  void forward(Forward& f) const override { f.set_top(0, f.bottom(0) * sigmoid(scaled(f.bottom(0), beta_))); }
  void backward(Backward& b) const override {
    const Value u = scaled(b.bottom(0), beta_), gate = sigmoid(u);
    b.add_bottom_grad(0, b.top_grad(0) * gate * (1 + u * (1 - gate)));
  }

 private:
  float beta_;
};
CORTADO_REGISTER_LAYER(Swish);

class Clip final : public Activation {
 public:
  explicit Clip(const LayerParameter& layer) : min_(layer.clip_param().min()), max_(layer.clip_param().max()) {
    if (!layer.clip_param().has_min() || !layer.clip_param().has_max()) {
      throw UserError("clip_param needs both min and max");
    }
    if (!(min_ <= max_)) throw UserError("clip_param's min, {}, is above its max, {}", min_, max_);
  }

  void forward(Forward& f) const override { f.set_top(0, maximum(minimum(f.bottom(0), max_), min_)); }

 private:
  float min_, max_;
};
CORTADO_REGISTER_LAYER(Clip);

class Threshold final : public Activation {
 public:
  explicit Threshold(const LayerParameter& layer) : threshold_(layer.threshold_param().threshold()) {}

  void forward(Forward& f) const override { f.set_top(0, keep_nan(f.bottom(0), greater(f.bottom(0), threshold_))); }
  void backward(Backward& /*b*/) const override {}

 private:
  float threshold_;
};
CORTADO_REGISTER_LAYER(Threshold);

// (shift + scale * x)^power.
class Power final : public UnboundedActivation {
 public:
  explicit Power(const LayerParameter& layer)
      : power_(layer.power_param().power()), scale_(layer.power_param().scale()), shift_(layer.power_param().shift()) {}

  void forward(Forward& f) const override {
    f.set_top(0, is_constant() ? f.constant(std::pow(shift_, power_), f.top_shape(0)) : raised(f, power_));
  }

 private:
  bool is_constant() const { return power_ == 0 || scale_ == 0; }
  Value raised(const Pass& pass, float power) const {
    const Value u = shifted(scaled(pass.bottom(0), scale_), shift_);
    return power == 1 ? u : power == 2 ? u * u : pow(u, power);
  }
  float power_, scale_, shift_;
};
CORTADO_REGISTER_LAYER(Power);

double log_of_base(float base) {
  if (base == -1) return 1;
  if (!(base > 0)) throw UserError("base is {}, and must be positive, or -1 for e", base);
  return std::log(base);
}

// base^(shift + scale * x).
class Exp final : public UnboundedActivation {
 public:
  explicit Exp(const LayerParameter& layer)
      : scale_(layer.exp_param().scale() * log_of_base(layer.exp_param().base())),
        shift_(layer.exp_param().shift() * log_of_base(layer.exp_param().base())) {}

  void forward(Forward& f) const override { f.set_top(0, exp(shifted(scaled(f.bottom(0), scale_), shift_))); }

 private:
  double scale_, shift_;
};
CORTADO_REGISTER_LAYER(Exp);

// log_base(shift + scale * x).
class Log final : public UnboundedActivation {
 public:
  explicit Log(const LayerParameter& layer)
      : scale_(layer.log_param().scale()),
        shift_(layer.log_param().shift()),
        log_base_(log_of_base(layer.log_param().base())) {
    if (log_base_ == 0) throw UserError("there is no logarithm to base 1");
  }

  void forward(Forward& f) const override { f.set_top(0, scaled(log(argument(f)), 1 / log_base_)); }

 private:
  Value argument(const Pass& pass) const { return shifted(scaled(pass.bottom(0), scale_), shift_); }
  double scale_, shift_, log_base_;
};
CORTADO_REGISTER_LAYER(Log);

class GELU final : public Activation {
 public:
  explicit GELU(const LayerParameter& layer)
      : by_tanh_(layer.gelu_param().approximation() == caffe::GELUParameter::TANH) {}

  void forward(Forward& f) const override { f.set_top(0, f.bottom(0) * gate(f.bottom(0))); }
  void backward(Backward& b) const override {
    const Value x = b.bottom(0), open = gate(x);
    const Value slope = by_tanh_ ? open * (1 - open) * (x * x * (3 * kCubic) + kLinear) : normal_density(x);
    b.add_bottom_grad(0, b.top_grad(0) * (open + x * slope));
  }

 private:
  // (1 + tanh u) / 2 is sigmoid(2u), and these are the coefficients of 2u.
  static constexpr double kLinear = 1.5957691216057308, kCubic = kLinear * 0.044715;

  Value gate(Value x) const { return by_tanh_ ? sigmoid(x * (x * x * kCubic + kLinear)) : normal_cdf(x); }
  bool by_tanh_;
};
CORTADO_REGISTER_LAYER(GELU);

Value between_0_and_1(Value x) { return minimum(maximum(x, 0), 1); }

class HardSigmoid final : public Activation {
 public:
  explicit HardSigmoid(const LayerParameter& layer) : p_(layer.hard_sigmoid_param()) {}

  void forward(Forward& f) const override { f.set_top(0, between_0_and_1(line(f))); }
  void backward(Backward& b) const override {
    b.add_bottom_grad(0, where(greater(line(b), 0) * less(line(b), 1), b.top_grad(0) * p_.alpha(), 0));
  }

 private:
  Value line(const Pass& pass) const { return pass.bottom(0) * p_.alpha() + p_.beta(); }
  caffe::HardSigmoidParameter p_;
};
CORTADO_REGISTER_LAYER(HardSigmoid);

class HardSwish final : public Activation {
 public:
  void forward(Forward& f) const override {
    f.set_top(0, f.bottom(0) * between_0_and_1(f.bottom(0) * (1.0 / 6) + 0.5));
  }
  void backward(Backward& b) const override {
    const Value x = b.bottom(0), dy = b.top_grad(0);
    b.add_bottom_grad(0, where(less(x, 3), where(greater(x, -3), dy * (x * (1.0 / 3) + 0.5), 0), dy));
  }
};
CORTADO_REGISTER_LAYER(HardSwish);

class Dropout final : public Activation {
 public:
  explicit Dropout(const LayerParameter& layer) : p_(layer.dropout_param()) {
    if (!(p_.dropout_ratio() >= 0 && p_.dropout_ratio() < 1)) {
      throw UserError("dropout_ratio is {}, and must be at least 0 and below 1", p_.dropout_ratio());
    }
  }

  void forward(Forward& f) const override { f.set_top(0, drop(f, f.bottom(0))); }
  void backward(Backward& b) const override { b.add_bottom_grad(0, drop(b, b.top_grad(0))); }
  LayerTraits traits() const override {
    return {.keeps_rows_apart = true, .keeps_channels_apart = true, .adds_noise = true};
  }

 private:
  Value drop(const Pass& pass, Value x) const {
    const double ratio = p_.dropout_ratio();
    if (ratio == 0) return x;
    if (!pass.training() && !p_.sample_weights_test()) return p_.scale_train() ? x : x * (1 - ratio);
    const Value kept = greater_equal(pass.uniform(pass.top_shape(0)), ratio);
    // A product, so that a NaN shows even where it is dropped.
    return x * (p_.scale_train() ? kept * (1 / (1 - ratio)) : kept);
  }
  caffe::DropoutParameter p_;
};
CORTADO_REGISTER_LAYER(Dropout);

// Stochastic depth: Dropout of whole samples, for a residual branch.
class DropPath final : public Activation {
 public:
  explicit DropPath(const LayerParameter& layer) : ratio_(layer.drop_path_param().ratio()) {
    if (!(ratio_ >= 0 && ratio_ < 1)) throw UserError("ratio is {}, and must be at least 0 and below 1", ratio_);
  }

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    expect_axes(s, 0, 1);
  }
  void forward(Forward& f) const override { f.set_top(0, drop(f, f.bottom(0))); }
  void backward(Backward& b) const override { b.add_bottom_grad(0, drop(b, b.top_grad(0))); }
  LayerTraits traits() const override {
    return {.keeps_rows_apart = true, .keeps_channels_apart = true, .adds_noise = true};
  }

 private:
  Value drop(const Pass& pass, Value x) const {
    if (ratio_ == 0 || !pass.training()) return x;
    const Value kept = greater_equal(pass.uniform({x.shape()[0]}), ratio_) * (1 / (1.0 - ratio_));
    return x * along(kept, 0, x.shape().rank());
  }
  float ratio_;
};
CORTADO_REGISTER_LAYER(DropPath);

}  // namespace
}  // namespace cortado
