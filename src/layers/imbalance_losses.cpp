// Losses for classes of very different frequency. Each begins with a softmax or a sigmoid.

#include <cmath>

#include "layers/labels.h"
#include "layers/loss_layer.h"

namespace cortado {
namespace {

// After a softmax the second bottom has class numbers. After a sigmoid it has a target for each score.
class ActivatedLoss : public LossLayer {
 public:
  ActivatedLoss(const LayerParameter& layer, bool by_softmax)
      : LossLayer(layer), by_softmax_(by_softmax), axis_(layer.softmax_param().axis()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    infer_tops(s, 1);
    if (by_softmax_) return Labels::check_count(s, s.bottom(0), axis_);
    if (s.bottom(0).count() != s.bottom(1).count() || s.bottom(0)[0] != expect_axes(s, 1, 1)[0]) {
      throw UserError("the scores ({}) and the targets ({}) must have the same batch size and number of elements",
                      s.bottom(0).to_string(), s.bottom(1).to_string())
          .hint("for labels that are class numbers, use the activation SOFTMAX");
    }
  }
  LayerTraits traits() const override {
    if (!by_softmax_) return {.role = LayerTraits::Role::kLoss, .activation = LayerTraits::Activation::kSigmoid};
    return {.role = LayerTraits::Role::kLoss,
            .activation = LayerTraits::Activation::kSoftmax,
            .class_axis = axis_,
            .labels = LayerTraits::Labels{ignored_label(options())}};
  }

 protected:
  struct Targets {
    Value values, counted;  // `counted` is null if none can be ignored
    Value zero_ignored(Value x) const { return counted ? where(counted, x, 0) : x; }
  };

  bool by_softmax() const { return by_softmax_; }
  int class_axis(const Shape& scores) const { return scores.canonical_axis(axis_); }

  Labels checked_labels(Forward& f) const {
    Labels labels(f, f.bottom(0).shape(), axis_, ignored_label(options()));
    labels.require_in_range(f);
    return labels;
  }
  Targets checked_targets(Forward& f) const {
    // Resized or smoothed masks overshoot a little.
    constexpr double kSlack = 0.05;
    Targets targets{stop_gradient(reshape(exact(f.bottom(1)), f.bottom(0).shape())), {}};
    if (options().has_ignore_label()) targets.counted = not_equal(trunc(targets.values), options().ignore_label());
    f.require(less(targets.zero_ignored(abs(targets.values - 0.5)), 0.5 + kSlack), targets.values,
              "the target {} is not between 0 and 1. Scale masks of 0 and 255 by 1/255, or give a void value as "
              "ignore_label.");
    targets.values = targets.zero_ignored(targets.values);
    return targets;
  }

 private:
  bool by_softmax_;
  int axis_;
};

// Cross-entropy, weighted by (1 - p)^gamma for the probability p of the right answer (Lin et al., 2017).
class FocalLoss final : public ActivatedLoss {
 public:
  explicit FocalLoss(const LayerParameter& layer)
      : ActivatedLoss(layer, layer.focal_loss_param().activation() == caffe::FocalLossParameter::SOFTMAX),
        p_(layer.focal_loss_param()) {
    if (!(p_.gamma() >= 0 && std::isfinite(p_.gamma())))
      throw UserError("gamma is {}, and must be at least 0", p_.gamma());
    if (!(p_.alpha() >= 0 && p_.alpha() <= 1)) throw UserError("alpha is {}, and must lie between 0 and 1", p_.alpha());
    if (options().weight_by_label_freqs() && !by_softmax()) {
      throw UserError("weight_by_label_freqs is for the activation SOFTMAX only")
          .hint("alpha weighs targets of 1 against 0");
    }
  }

  void infer(Shapes& s) const override {
    ActivatedLoss::infer(s);
    if (!options().weight_by_label_freqs()) return;
    if (const int64_t classes = s.bottom(0)[class_axis(s.bottom(0))]; options().class_weighting_size() != classes) {
      throw UserError("class_weighting has {} values, but there are {} classes", options().class_weighting_size(),
                      classes);
    }
  }
  void forward(Forward& f) const override { f.set_top(0, by_softmax() ? softmax_loss(f) : sigmoid_loss(f)); }

 private:
  // The floor keeps the gradient finite for a gamma below 1.
  Value focus(Value doubt) const { return pow(maximum(doubt, 1e-12), p_.gamma()); }

  Value softmax_loss(Forward& f) const {
    const Shape& scores = f.bottom(0).shape();
    const int axis = class_axis(scores);
    const Labels labels = checked_labels(f);
    const Value log_p = labels.pick(log_softmax(f.bottom(0), axis));
    Value loss = focus(1 - exp(log_p)) * log_p * (p_.has_alpha() ? -p_.alpha() : -1);
    if (options().weight_by_label_freqs()) {
      const std::vector<float> weights(options().class_weighting().begin(), options().class_weighting().end());
      loss = loss * labels.pick(table(loss, weights, labels.classes().shape()));
    }
    return normalized(sum(labels.zero_ignored(loss)), normalization(), labels.counted(), scores.count() / scores[axis],
                      scores.count(0, axis));
  }
  Value sigmoid_loss(Forward& f) const {
    const Targets targets = checked_targets(f);
    const Value x = exact(f.bottom(0)), t = targets.values;
    // Unlike maximum(x, 0), the first term has the slope at 0 that the whole needs.
    const Value cross_entropy = (x + abs(x)) * 0.5 - x * t + log1p(exp(-abs(x)));
    Value loss = cross_entropy * focus(t * sigmoid(-x) + (1 - t) * sigmoid(x));
    if (p_.has_alpha()) loss = loss * (t * p_.alpha() + (1 - t) * (1 - p_.alpha()));
    return normalized(sum(targets.zero_ignored(loss)), normalization(Options::BATCH_SIZE), targets.counted,
                      x.shape().count(), x.shape()[0]);
  }

  caffe::FocalLossParameter p_;
};
CORTADO_REGISTER_LAYER(FocalLoss);

// 1 less the mean over the classes of their soft overlap in the whole batch.
class DiceLoss final : public ActivatedLoss {
 public:
  explicit DiceLoss(const LayerParameter& layer)
      : ActivatedLoss(layer, layer.dice_loss_param().activation() == caffe::DiceLossParameter::SOFTMAX),
        smooth_(layer.dice_loss_param().smooth()) {
    if (!(smooth_ >= 0 && std::isfinite(smooth_))) throw UserError("smooth is {}, and must be at least 0", smooth_);
    if (options().has_normalization() || options().has_normalize() || options().weight_by_label_freqs()) {
      throw UserError("DiceLoss is a mean over the classes, so of loss_param it takes only ignore_label");
    }
  }

  void forward(Forward& f) const override {
    const Shape& scores = f.bottom(0).shape();
    std::vector<int> axes = axis_range(0, scores.rank());
    if (by_softmax() || scores.rank() > 1) std::erase(axes, class_axis(scores));
    Targets targets;
    if (by_softmax()) {
      const Labels labels = checked_labels(f);
      targets = {labels.zero_ignored(labels.one_hot()), labels.counted()};
    } else {
      targets = checked_targets(f);
    }
    const Value p = targets.zero_ignored(by_softmax() ? exp(log_softmax(f.bottom(0), class_axis(scores)))
                                                      : sigmoid(exact(f.bottom(0))));
    const Value overlap =
        (sum(p * targets.values, axes) * 2 + smooth_) / maximum(sum(p + targets.values, axes) + smooth_, 1e-12);
    f.set_top(0, 1 - sum(overlap) / static_cast<double>(overlap.shape().count()));
  }

 private:
  float smooth_;
};
CORTADO_REGISTER_LAYER(DiceLoss);

}  // namespace
}  // namespace cortado
