#pragma once

#include <algorithm>
#include <cmath>

#include "layers/builtin.h"
#include "layers/helpers.h"

namespace cortado {

// What the built-in losses have in common: a scalar top, and the divisors of loss_param.
class LossLayer : public Layer {
 public:
  explicit LossLayer(const LayerParameter& layer) : loss_(layer.loss_param()) {
    if (loss_.label_smoothing() != 0 && layer.type() != "SoftmaxWithLoss") {
      throw UserError("label_smoothing is for SoftmaxWithLoss only");
    }
    if (!std::isfinite(loss_.pre_fixed_normalizer())) throw UserError("pre_fixed_normalizer must be finite");
  }
  bool is_loss() const override { return true; }

 protected:
  using Options = caffe::LossParameter;
  static constexpr double kSmallestProbability = 1e-20;

  const Options& options() const { return loss_; }

  // Sets the scalar top, and a second one for probabilities if the layer may have that.
  static void infer_tops(Shapes& s, int most) {
    s.expect_tops(1, most);
    expect_axes(s, 0, 1);
    s.set_top(0, {});
    if (s.num_tops() > 1) s.set_top(1, s.bottom(0));
  }

  static double per_sample(const Pass& pass) { return 1 / static_cast<double>(pass.bottom(0).shape()[0]); }

  Options::NormalizationMode normalization(Options::NormalizationMode fallback = Options::VALID) const {
    if (loss_.has_normalization()) return loss_.normalization();
    if (loss_.has_normalize()) return loss_.normalize() ? Options::VALID : Options::BATCH_SIZE;
    return fallback;
  }
  // What a sum over `all` labels is divided by, if none is ignored.
  double divisor(Options::NormalizationMode mode, int64_t all, int64_t batch) const {
    if (mode == Options::PRE_FIXED) return std::max(loss_.pre_fixed_normalizer(), 1.F);
    return static_cast<double>(mode == Options::NONE ? 1 : mode == Options::BATCH_SIZE ? batch : all);
  }
  // x over that divisor. `counted` is null or marks the labels that are not ignored.
  Value normalized(Value x, Options::NormalizationMode mode, Value counted, int64_t all, int64_t batch) const {
    if (mode == Options::VALID && counted) return x / maximum(sum(counted), 1);
    return scaled(x, 1 / divisor(mode, all, batch));
  }

 private:
  Options loss_;
};

}  // namespace cortado
