// Batch normalisation, in the forms of four forks. Other code learns how they differ from the layers' traits.

#include "layers/batch_norm.h"

#include <algorithm>

#include "layers/builtin.h"
#include "layers/helpers.h"
#include "layers/idle_rows.h"

namespace cortado {
namespace {

using Form = LayerTraits::ChannelAffine;

// The statistics of batch normalisation run over every axis but the channels'.
std::vector<int> all_but_channels(const Shape& shape) {
  std::vector<int> axes = axis_range(2, shape.rank());
  axes.insert(axes.begin(), 0);
  return axes;
}

// A bottom of one axis is one channel.
Value with_channels(Value x) { return x.shape().rank() == 1 ? along(x, 0, 2) : x; }

// A blob with one value for each channel, whatever its own shape, lined up with x.
Value per_channel(Value blob, Value x) { return along(reshape(blob, {blob.shape().count()}), 1, x.shape().rank()); }

// The samples that a channel's statistics are taken over: all, or those in the rows that `real_rows` marks.
class Samples {
 public:
  Samples(Value x, Value real_rows)
      : axes_(all_but_channels(x.shape())), is_real_(real_rows ? along(real_rows, 0, x.shape().rank()) : Value()) {
    if (is_real_) count_ = sum(is_real_) * static_cast<double>(x.shape().count(2, x.shape().rank()));
  }

  Value only(Value x) const { return is_real_ ? where(is_real_, x, 0) : x; }
  Value mean_of(Value x) const { return is_real_ ? sum(only(x), axes_) / count_ : mean(x, axes_); }
  Moments moments_of(Value x) const {
    if (!is_real_) return moments(x, axes_);
    const Value centre = mean_of(x);
    return {centre, mean_of((x - centre) * (x - centre))};
  }
  // What turns the variance of x into the unbiased estimate.
  Operand bessel_factor(Value x) const {
    if (is_real_) return count_ / maximum(count_ - 1, 1);
    const int64_t count = x.shape().count() / x.shape()[1];
    return count > 1 ? static_cast<double>(count) / static_cast<double>(count - 1) : 1;
  }

 private:
  std::vector<int> axes_;
  Value is_real_, count_;
};

// (x - mean) / sqrt(variance + eps) for each channel.
class Standardized {
 public:
  // By the batch's own statistics.
  Standardized(Value x, float eps, Value real_rows = {})
      : Standardized(x, Samples(x, real_rows), Samples(x, real_rows).moments_of(x), eps, true) {}
  // By stored ones.
  Standardized(Value x, Value mean, Value variance, float eps)
      : Standardized(x, Samples(x, {}), {per_channel(mean, x), per_channel(variance, x)}, eps, false) {}

  Value value() const { return y_; }
  const Moments& statistics() const { return statistics_; }
  Operand bessel_factor() const { return samples_.bessel_factor(y_); }

  Value gradient(Value dy) const {
    if (!from_batch_) return dy * inverse_deviation_;
    return samples_.only((dy - samples_.mean_of(dy) - y_ * samples_.mean_of(dy * y_)) * inverse_deviation_);
  }

 private:
  Standardized(Value x, Samples samples, const Moments& statistics, float eps, bool from_batch)
      : samples_(std::move(samples)),
        statistics_(statistics),
        inverse_deviation_(rsqrt(statistics.variance + eps)),
        y_(samples_.only((x - statistics.mean) * inverse_deviation_)),
        from_batch_(from_batch) {}

  Samples samples_;
  Moments statistics_;
  Value inverse_deviation_, y_;
  bool from_batch_;
};

Value scale_and_shift(const Pass& pass, const Form& form, Value x) {
  if (!form.scale) return x;
  return x * per_channel(pass.param(*form.scale), x) + per_channel(pass.param(*form.shift), x);
}

// Adds the gradients of both blobs, and returns that of x.
Value scale_and_shift_gradient(Backward& b, const Form& form, Value x, Value dy) {
  if (!form.scale) return dy;
  const Value scale = per_channel(b.param(*form.scale), x);
  const Shape& shape = scale.shape();
  b.add_param_grad(*form.scale, sum_to(dy * x, shape));
  b.add_param_grad(*form.shift, sum_to(dy, shape));
  return dy * scale;
}

Standardized standardize(const Pass& pass, const Form& form) {
  const Value x = with_channels(pass.bottom(0));
  if (form.uses_batch(pass.training())) return {x, form.eps, real_rows(pass)};
  const Value mean = pass.param(*form.mean), variance = pass.param(*form.variance);
  if (!form.divisor) return {x, mean, variance, form.eps};
  const Value divisor = pass.param(*form.divisor), factor = where(divisor, 1 / divisor, 0);
  return {x, mean * factor, variance * factor, form.eps};
}

void warn_of_single_values(Forward& f, const Form& form) {
  const Shape& shape = f.bottom(0).shape();
  if (!form.uses_batch(f.training()) || shape.count() > (shape.rank() == 1 ? 1 : shape[1])) return;
  f.warn_unless(f.constant(0), f.constant(0),
                "the batch has one value for each channel, which is its own mean, so the top does not depend on the "
                "bottom and no gradient passes. Use a larger batch_size, for which iter_size is no substitute, or "
                "normalise by stored statistics.");
}

Value shaped_like(Value blob, Value statistic) { return reshape(statistic, blob.shape()); }

Value moving_average(Value stored, Value statistic, double momentum) {
  return stored * momentum + shaped_like(stored, statistic) * (1 - momentum);
}

// BVLC's keeps sums of the means and variances and their divisor. NVCaffe's, with scale_bias, keeps averages in the
// first two of those three blobs, and then has a scale and a bias.
Form form_of(const caffe::BatchNormParameter& p) {
  Form form{.mean = 0, .variance = 1, .divisor = 2, .eps = p.eps()};
  if (p.scale_bias() || p.has_scale_filler() || p.has_bias_filler()) {
    form = {.mean = 0, .variance = 1, .scale = 3, .shift = 4, .eps = std::max(p.eps(), 1e-5F)};
  }
  form.batch_statistics = !p.has_use_global_stats() ? Form::BatchStatistics::kInTraining
                          : p.use_global_stats()    ? Form::BatchStatistics::kNever
                                                    : Form::BatchStatistics::kAlways;
  return form;
}

class BatchNorm final : public Layer {
 public:
  explicit BatchNorm(const LayerParameter& layer) : p_(layer.batch_norm_param()), form_(form_of(p_)) {
    if (!(p_.eps() >= 0)) throw UserError("eps is {}, and must not be negative", p_.eps());
    const auto learns = [](const caffe::ParamSpec& spec) { return spec.lr_mult() != 0; };
    if (!is_nvcaffe() && layer.param_size() < 3 && std::any_of(layer.param().begin(), layer.param().end(), learns)) {
      throw UserError("BatchNorm's blobs are statistics, and cannot have an lr_mult")
          .hint("remove its param blocks; a Scale layer after it learns a scale and a bias");
    }
  }

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    const Shape channels{expect_axes(s, 0, 1).rank() == 1 ? 1 : s.bottom(0)[1]};
    s.add_statistic(channels);
    s.add_statistic(channels);
    s.add_statistic(Shape{1}, {.value = is_nvcaffe() ? 1.F : 0.F});
    if (!is_nvcaffe()) return;
    s.add_param(channels, p_.has_scale_filler() ? to_filler(p_.scale_filler()) : Filler{.value = 1});
    s.add_param(channels, to_filler(p_.bias_filler()));
  }
  void forward(Forward& f) const override {
    warn_of_single_values(f, form_);
    const Standardized y = standardize(f, form_);
    f.set_top(0, scale_and_shift(f, form_, y.value()));
    if (form_.uses_batch(f.training())) update_statistics(f, y);
  }
  void backward(Backward& b) const override {
    const Standardized y = standardize(b, form_);
    b.add_bottom_grad(0, y.gradient(scale_and_shift_gradient(b, form_, y.value(), with_channels(b.top_grad(0)))));
  }
  // Its statistics leave the idle rows of a padded batch out.
  LayerTraits traits() const override { return {.channel_affine = form_, .keeps_rows_apart = true}; }

 private:
  enum Blobs { kMean, kVariance, kDivisor };

  bool is_nvcaffe() const { return form_.scale.has_value(); }
  void update_statistics(Forward& f, const Standardized& y) const {
    const double fraction = p_.moving_average_fraction();
    const Value means = f.param(kMean), variances = f.param(kVariance);
    const Value batch_mean = shaped_like(means, y.statistics().mean);
    const Value batch_variance = shaped_like(variances, y.statistics().variance) * y.bessel_factor();
    if (is_nvcaffe()) {
      // A variance of 0 has not seen a batch yet, and the averages start from the first one.
      f.store_param(kMean, where(variances, moving_average(means, batch_mean, fraction), batch_mean));
      f.store_param(kVariance, where(variances, moving_average(variances, batch_variance, fraction), batch_variance));
      return;
    }
    f.store_param(kMean, means * fraction + batch_mean);
    f.store_param(kVariance, variances * fraction + batch_variance);
    f.store_param(kDivisor, f.param(kDivisor) * fraction + 1);
  }

  caffe::BatchNormParameter p_;
  Form form_;
};
CORTADO_REGISTER_LAYER(BatchNorm);

// Two forks have a layer of this name, and only the fields of bn_param tell them apart. SegNet's has a scale and a
// shift and keeps no statistics. PSPNet's has a slope, a bias, and moving averages of the mean and the variance.
Form form_of(const caffe::BNParameter& p) {
  using When = Form::BatchStatistics;
  if (p.has_slope_filler() || p.has_bias_filler() || p.has_momentum() || p.has_eps() || p.has_frozen()) {
    const When when = p.frozen() ? When::kNever : When::kInTraining;
    return {.mean = 2, .variance = 3, .scale = 0, .shift = 1, .eps = p.eps(), .batch_statistics = when};
  }
  const When when = p.bn_mode() == caffe::BNParameter::INFERENCE ? When::kNever : When::kAlways;
  return {.scale = 0, .shift = 1, .eps = 1e-9F, .batch_statistics = when};
}

class BN final : public Layer {
 public:
  explicit BN(const LayerParameter& layer) : p_(layer.bn_param()), form_(form_of(p_)), pspnet_(form_.mean.has_value()) {
    if (pspnet_ && (p_.has_scale_filler() || p_.has_shift_filler() || p_.has_bn_mode())) {
      throw UserError("bn_param mixes the fields of two forks' BN layers")
          .hint(
              "SegNet's has scale_filler, shift_filler and bn_mode; PSPNet's has slope_filler, bias_filler, momentum, "
              "eps and frozen");
    }
    if (!(p_.eps() >= 0)) throw UserError("eps is {}, and must not be negative", p_.eps());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, pspnet_ || is_folded() ? 1 : 3);
    const Shape channels{1, expect_axes(s, 0, 2)[1], 1, 1};
    s.set_top(0, pspnet_ ? s.bottom(0) : with_four_axes(s.bottom(0)));
    for (int i = 1; i < s.num_tops(); ++i) s.set_top(i, channels);
    for (const auto* filler :
         {pspnet_ ? &p_.slope_filler() : &p_.scale_filler(), pspnet_ ? &p_.bias_filler() : &p_.shift_filler()}) {
      if (p_.frozen()) {
        s.add_statistic(channels, to_filler(*filler));
      } else {
        s.add_param(channels, to_filler(*filler));
      }
    }
    if (!pspnet_) return;
    s.add_statistic(channels);
    s.add_statistic(channels, {.value = p_.frozen() ? 1.F : 0.F});
  }
  void forward(Forward& f) const override {
    if (is_folded()) return f.set_top(0, scale_and_shift(f, form_, f.bottom(0)));
    warn_of_single_values(f, form_);
    const Standardized y = standardize(f, form_);
    f.set_top(0, scale_and_shift(f, form_, y.value()));
    if (f.num_tops() > 1) f.set_top(1, y.statistics().mean);
    if (f.num_tops() > 2) f.set_top(2, y.statistics().variance);
    if (pspnet_ && form_.uses_batch(f.training())) {
      f.store_param(*form_.mean, moving_average(f.param(*form_.mean), y.statistics().mean, p_.momentum()));
      f.store_param(*form_.variance, moving_average(f.param(*form_.variance), y.statistics().variance, p_.momentum()));
    }
  }
  void backward(Backward& b) const override {
    const Value dy = reshape(b.top_grad(0), b.bottom(0).shape());
    if (is_folded()) return b.add_bottom_grad(0, scale_and_shift_gradient(b, form_, b.bottom(0), dy));
    const Standardized y = standardize(b, form_);
    b.add_bottom_grad(0, y.gradient(scale_and_shift_gradient(b, form_, y.value(), dy)));
  }
  LayerTraits traits() const override { return {.channel_affine = form_}; }

 private:
  bool is_folded() const { return p_.bn_mode() == caffe::BNParameter::INFERENCE; }

  caffe::BNParameter p_;
  Form form_;
  bool pspnet_;
};
CORTADO_REGISTER_LAYER(BN);

}  // namespace

bool lacks_statistics(const LayerParameter& layer) {
  return layer.type() == "BN" && form_of(layer.bn_param()).uses_batch(/*training=*/false);
}

void switch_to_folded_statistics(LayerParameter& layer) {
  layer.mutable_bn_param()->set_bn_mode(caffe::BNParameter::INFERENCE);
  while (layer.top_size() > 1) layer.mutable_top()->RemoveLast();  // the batch's statistics
}

void use_stored_statistics(LayerParameter& layer) {
  if (layer.type() == "BatchNorm") layer.mutable_batch_norm_param()->set_use_global_stats(true);
  if (layer.type() == "BN" && form_of(layer.bn_param()).mean) layer.set_phase(caffe::TEST);
}

// The old order is scale, bias, mean, variance and a spare of one value, which today's has in the middle.
void reorder_batch_norm_blobs(const LayerParameter& layer, const Weights& weights,
                              std::vector<const StoredBlob*>& blobs) {
  if (layer.type() != "BatchNorm" || blobs.size() != 5 || blobs[4]->data.size() != 1) return;
  const auto is_old = [](const StoredLayer& stored) {
    return stored.blobs.size() == 5 && stored.blobs[4].data.size() == 1 && stored.blobs[2].data.size() > 1 &&
           (stored.type.empty() || stored.type == "BatchNorm");
  };
  // With one channel the orders look alike, and the file's other layers tell.
  if (blobs[2]->data.size() > 1 || std::any_of(weights.layers.begin(), weights.layers.end(), is_old)) {
    std::rotate(blobs.begin(), blobs.begin() + 2, blobs.end());
  }
}

std::string explain_batch_norm_blobs(const LayerParameter& layer, size_t stored, size_t wanted) {
  if (layer.type() == "BatchNorm" && stored == 5 && wanted == 3) {
    return "these are NVCaffe's blobs, with a scale and a bias; give the layer batch_norm_param { scale_bias: true }";
  }
  if (layer.type() == "BatchNorm" && stored == 3 && wanted == 5) {
    return "these are BVLC's blobs, without a scale and a bias; remove scale_bias and its fillers, and use a Scale "
           "layer";
  }
  if (layer.type() == "BN" && stored == 4 && wanted == 2) {
    return "these are the blobs of PSPNet's BN; give the layer one of its fields, such as bn_param { frozen: false }";
  }
  if (layer.type() == "BN" && stored == 2 && wanted == 4) {
    return "these are the blobs of SegNet's BN, whose bn_param has only scale_filler, shift_filler and bn_mode";
  }
  return {};
}

}  // namespace cortado
