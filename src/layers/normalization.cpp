// Layers that divide by a statistic of their bottom.

#include <algorithm>

#include "layers/builtin.h"
#include "layers/helpers.h"
#include "layers/idle_rows.h"

namespace cortado {
namespace {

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

// x times blob `first`, plus the next blob.
Value scale_and_shift(const Pass& pass, int first, Value x) {
  return x * per_channel(pass.param(first), x) + per_channel(pass.param(first + 1), x);
}

// Adds the gradients of both blobs, and returns that of x.
Value scale_and_shift_gradient(Backward& b, int first, Value x, Value dy) {
  const Value scale = per_channel(b.param(first), x);
  const Shape& shape = scale.shape();
  b.add_param_grad(first, sum_to(dy * x, shape));
  b.add_param_grad(first + 1, sum_to(dy, shape));
  return dy * scale;
}

Value shaped_like(Value blob, Value statistic) { return reshape(statistic, blob.shape()); }

Value moving_average(Value stored, Value statistic, double momentum) {
  return stored * momentum + shaped_like(stored, statistic) * (1 - momentum);
}

// BVLC's keeps sums of the means and variances and their divisor. NVCaffe's, with scale_bias, keeps averages in the
// same three blobs, and then has a scale and a bias.
class BatchNorm final : public Layer {
 public:
  explicit BatchNorm(const LayerParameter& layer)
      : p_(layer.batch_norm_param()), nvcaffe_(p_.scale_bias() || p_.has_scale_filler() || p_.has_bias_filler()) {
    if (!(p_.eps() >= 0)) throw UserError("eps is {}, and must not be negative", p_.eps());
    if (nvcaffe_) {
      p_.set_eps(std::max(p_.eps(), 1e-5F));
    } else if (layer.param_size() < 3 && std::any_of(layer.param().begin(), layer.param().end(),
                                                     [](const auto& spec) { return spec.lr_mult() != 0; })) {
      throw UserError("BatchNorm's blobs are statistics, and cannot have an lr_mult")
          .hint("remove its param blocks; a Scale layer after it learns a scale and a bias");
    }
  }

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    const Shape channels{expect_axes(s, 0, 1).rank() == 1 ? 1 : s.bottom(0)[1]};
    s.add_statistic(channels);
    s.add_statistic(channels);
    s.add_statistic(Shape{1}, {.value = nvcaffe_ ? 1.F : 0.F});
    if (!nvcaffe_) return;
    s.add_param(channels, p_.has_scale_filler() ? to_filler(p_.scale_filler()) : Filler{.value = 1});
    s.add_param(channels, to_filler(p_.bias_filler()));
  }
  void forward(Forward& f) const override {
    const Standardized y = standardize(f);
    f.set_top(0, nvcaffe_ ? scale_and_shift(f, kScale, y.value()) : y.value());
    if (!uses_stored(f)) update_statistics(f, y);
  }
  void backward(Backward& b) const override {
    const Standardized y = standardize(b);
    const Value dy = with_channels(b.top_grad(0));
    b.add_bottom_grad(0, y.gradient(nvcaffe_ ? scale_and_shift_gradient(b, kScale, y.value(), dy) : dy));
  }

 private:
  enum Blobs { kMean, kVariance, kDivisor, kScale };

  bool uses_stored(const Pass& pass) const {
    return p_.has_use_global_stats() ? p_.use_global_stats() : !pass.training();
  }
  Standardized standardize(const Pass& pass) const {
    const Value x = with_channels(pass.bottom(0));
    if (!uses_stored(pass)) return {x, p_.eps(), real_rows(pass)};
    if (nvcaffe_) return {x, pass.param(kMean), pass.param(kVariance), p_.eps()};
    const Value divisor = pass.param(kDivisor), factor = where(divisor, 1 / divisor, 0);
    return {x, pass.param(kMean) * factor, pass.param(kVariance) * factor, p_.eps()};
  }
  void update_statistics(Forward& f, const Standardized& y) const {
    const double fraction = p_.moving_average_fraction();
    const Value means = f.param(kMean), variances = f.param(kVariance);
    const Value batch_mean = shaped_like(means, y.statistics().mean);
    const Value batch_variance = shaped_like(variances, y.statistics().variance) * y.bessel_factor();
    if (nvcaffe_) {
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
  bool nvcaffe_;
};
CORTADO_REGISTER_LAYER(BatchNorm);

// Two forks have a layer of this name, and only the fields of bn_param tell them apart. SegNet's has a scale and a
// shift and keeps no statistics. PSPNet's has a slope, a bias, and moving averages of the mean and the variance.
class BN final : public Layer {
 public:
  explicit BN(const LayerParameter& layer)
      : p_(layer.bn_param()),
        pspnet_(p_.has_slope_filler() || p_.has_bias_filler() || p_.has_momentum() || p_.has_eps() || p_.has_frozen()) {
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
    s.set_top(0, s.bottom(0));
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
    if (is_folded()) return f.set_top(0, scale_and_shift(f, kScale, f.bottom(0)));
    const Standardized y = standardize(f);
    f.set_top(0, scale_and_shift(f, kScale, y.value()));
    if (f.num_tops() > 1) f.set_top(1, y.statistics().mean);
    if (f.num_tops() > 2) f.set_top(2, y.statistics().variance);
    if (pspnet_ && !uses_stored(f)) {
      f.store_param(kMean, moving_average(f.param(kMean), y.statistics().mean, p_.momentum()));
      f.store_param(kVariance, moving_average(f.param(kVariance), y.statistics().variance, p_.momentum()));
    }
  }
  void backward(Backward& b) const override {
    if (is_folded()) return b.add_bottom_grad(0, scale_and_shift_gradient(b, kScale, b.bottom(0), b.top_grad(0)));
    const Standardized y = standardize(b);
    b.add_bottom_grad(0, y.gradient(scale_and_shift_gradient(b, kScale, y.value(), b.top_grad(0))));
  }

 private:
  enum Blobs { kScale, kShift, kMean, kVariance };
  static constexpr float kSegNetEps = 1e-9F;

  bool is_folded() const { return p_.bn_mode() == caffe::BNParameter::INFERENCE; }
  bool uses_stored(const Pass& pass) const { return pspnet_ && (p_.frozen() || !pass.training()); }
  Standardized standardize(const Pass& pass) const {
    if (uses_stored(pass)) return {pass.bottom(0), pass.param(kMean), pass.param(kVariance), p_.eps()};
    return {pass.bottom(0), pspnet_ ? p_.eps() : kSegNetEps};
  }

  caffe::BNParameter p_;
  bool pspnet_;
};
CORTADO_REGISTER_LAYER(BN);

// Mean and variance normalisation within each sample.
class MVN final : public Layer {
 public:
  explicit MVN(const LayerParameter& layer) : p_(layer.mvn_param()) {}

  void infer(Shapes& s) const override { infer_same_shape(s); }
  void forward(Forward& f) const override {
    const Value x = with_planes(f.bottom(0));
    if (!p_.normalize_variance()) return f.set_top(0, x - mean(x, axes(x)));
    f.set_top(0, (x - moments(x, axes(x)).mean) * inverse_deviation(x));
  }
  void backward(Backward& b) const override {
    const Value y = with_planes(b.top(0)), dy = with_planes(b.top_grad(0));
    const Value centred = dy - mean(dy, axes(y));
    if (!p_.normalize_variance()) return b.add_bottom_grad(0, centred);
    b.add_bottom_grad(0, (centred - y * mean(dy * y, axes(y))) * inverse_deviation(with_planes(b.bottom(0))));
  }

 private:
  static Value with_planes(Value x) { return x.shape().rank() < 3 ? along(x, 0, 3) : x; }
  std::vector<int> axes(Value x) const { return axis_range(p_.across_channels() ? 1 : 2, x.shape().rank()); }
  Value inverse_deviation(Value x) const { return 1 / (sqrt(moments(x, axes(x)).variance) + p_.eps()); }
  caffe::MVNParameter p_;
};
CORTADO_REGISTER_LAYER(MVN);

// Local response normalisation, over neighbouring channels or over a square of one channel.
class LRN final : public Layer {
 public:
  explicit LRN(const LayerParameter& layer) : p_(layer.lrn_param()) {
    if (p_.local_size() % 2 == 0 || p_.local_size() > kLargestSize) {
      throw UserError("local_size is {}, and must be odd and at most {}", p_.local_size(), kLargestSize);
    }
  }

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    expect_image(s, 0);
  }
  void forward(Forward& f) const override {
    const Value x = f.bottom(0);
    f.set_top(0, across_channels() ? lrn(x, channel_window()) : x * pow(energy(x), -p_.beta()));
  }
  void backward(Backward& b) const override {
    const Value x = b.bottom(0), dy = b.top_grad(0);
    if (across_channels()) return b.add_bottom_grad(0, lrn_gradient(x, dy, channel_window()));
    const Value spread = average_pool_gradient(dy * b.top(0) / energy(x), x.shape(), square(x.shape()));
    b.add_bottom_grad(0, dy * pow(energy(x), -p_.beta()) - x * spread * (2 * p_.alpha() * p_.beta()));
  }

 private:
  static constexpr uint32_t kLargestSize = 32767;

  bool across_channels() const { return p_.norm_region() == caffe::LRNParameter::ACROSS_CHANNELS; }
  int size() const { return static_cast<int>(p_.local_size()); }
  LrnWindow channel_window() const { return {size(), p_.alpha(), p_.beta(), p_.k()}; }
  PoolingWindow square(const Shape& shape) const {
    return {size(), size(), 1, 1, size() / 2, size() / 2, static_cast<int>(shape[2]), static_cast<int>(shape[3])};
  }
  Value energy(Value x) const {
    const PoolingWindow window = square(x.shape());
    return 1 + average_pool(x * x, window) * p_.alpha();
  }
  caffe::LRNParameter p_;
};
CORTADO_REGISTER_LAYER(LRN);

}  // namespace
}  // namespace cortado
