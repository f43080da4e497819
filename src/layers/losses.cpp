// The losses that take no softmax.

#include <cmath>

#include "layers/labels.h"
#include "layers/loss_layer.h"

namespace cortado {
namespace {

// A loss with one label for each sample, whose other axes together are the classes.
class SampleLoss : public LossLayer {
 public:
  using LossLayer::LossLayer;
  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    infer_tops(s, 1);
    Labels::check_count(s, matrix(s.bottom(0)), 1);
  }

 protected:
  static Value scores(const Pass& pass) { return reshape(exact(pass.bottom(0)), matrix(pass.bottom(0).shape())); }
  static Labels labels(const Pass& pass) { return {pass, matrix(pass.bottom(0).shape()), 1}; }

 private:
  static Shape matrix(const Shape& shape) { return {shape[0], shape.count(1, shape.rank())}; }
};

// Takes probabilities, not scores.
class MultinomialLogisticLoss final : public SampleLoss {
 public:
  using SampleLoss::SampleLoss;
  void forward(Forward& f) const override {
    labels(f).require_in_range(f);
    f.set_top(0, sum(log(likelihood(f))) * -per_sample(f));
  }
  void backward(Backward& b) const override {
    b.add_bottom_grad(0, where(labels(b).one_hot(), b.top_grad(0) * -per_sample(b) / likelihood(b), 0));
  }

 private:
  static Value likelihood(const Pass& pass) { return maximum(labels(pass).pick(scores(pass)), kSmallestProbability); }
};
CORTADO_REGISTER_LAYER(MultinomialLogisticLoss);

// One class against all others.
class HingeLoss final : public SampleLoss {
 public:
  explicit HingeLoss(const LayerParameter& layer)
      : SampleLoss(layer), squared_(layer.hinge_loss_param().norm() == caffe::HingeLossParameter::L2) {}

  void forward(Forward& f) const override {
    labels(f).require_in_range(f);
    const Value gap = shortfall(f);
    f.set_top(0, sum(squared_ ? gap * gap : gap) * per_sample(f));
  }
  void backward(Backward& b) const override {
    const Value slope = squared_ ? shortfall(b) * 2 : sign(shortfall(b));
    b.add_bottom_grad(0, slope * side(b) * (b.top_grad(0) * -per_sample(b)));
  }

 private:
  static Value side(const Pass& pass) { return labels(pass).one_hot() * 2 - 1; }
  static Value shortfall(const Pass& pass) { return maximum(1 - side(pass) * scores(pass), 0); }
  bool squared_;
};
CORTADO_REGISTER_LAYER(HingeLoss);

// A loss between two bottoms, element by element.
class PairLoss : public LossLayer {
 public:
  using LossLayer::LossLayer;
  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    infer_pair(s);
  }

 protected:
  static void infer_pair(Shapes& s) {
    infer_tops(s, 1);
    if (s.bottom(0).count() != s.bottom(1).count() || s.bottom(0)[0] != expect_axes(s, 1, 1)[0]) {
      throw UserError("bottom 0 ({}) and bottom 1 ({}) must have the same batch size and number of elements",
                      s.bottom(0).to_string(), s.bottom(1).to_string());
    }
  }
  static Value second(const Pass& pass) { return reshape(exact(pass.bottom(1)), pass.bottom(0).shape()); }
  static Value difference(const Pass& pass) { return exact(pass.bottom(0)) - second(pass); }
};

class EuclideanLoss final : public PairLoss {
 public:
  using PairLoss::PairLoss;
  void forward(Forward& f) const override { f.set_top(0, sum(difference(f) * difference(f)) * (per_sample(f) / 2)); }
  void backward(Backward& b) const override {
    const Value gradient = difference(b) * (b.top_grad(0) * per_sample(b));
    b.add_bottom_grad(0, gradient);
    b.add_bottom_grad(1, -gradient);
  }
};
CORTADO_REGISTER_LAYER(EuclideanLoss);

class L1Loss final : public PairLoss {
 public:
  explicit L1Loss(const LayerParameter& layer) : PairLoss(layer) {
    if (options().has_ignore_label() || options().weight_by_label_freqs()) {
      throw UserError("L1Loss has no labels, so it takes no ignore_label and no weight_by_label_freqs");
    }
  }
  void forward(Forward& f) const override {
    const Shape& shape = f.bottom(0).shape();
    f.set_top(0, normalized(sum(abs(difference(f))), normalization(Options::BATCH_SIZE), {}, shape.count(), shape[0]));
  }
};
CORTADO_REGISTER_LAYER(L1Loss);

class SigmoidCrossEntropyLoss final : public PairLoss {
 public:
  using PairLoss::PairLoss;
  void forward(Forward& f) const override {
    // Resized or smoothed masks overshoot a little.
    constexpr double kSlack = 0.05;
    f.warn_unless(less(zero_ignored(f, abs(second(f) - 0.5)), 0.5 + kSlack), second(f),
                  "the target {} is not between 0 and 1, so the loss can fall without end. Scale masks of 0 and 255 by "
                  "1/255, write -1 as 0, or give a void value as ignore_label.");
    const Value x = exact(f.bottom(0));
    f.set_top(0, averaged(f, sum(zero_ignored(f, maximum(x, 0) - x * second(f) + log1p(exp(-abs(x)))))));
  }
  void backward(Backward& b) const override {
    b.add_bottom_grad(0, zero_ignored(b, (sigmoid(exact(b.bottom(0))) - second(b)) * averaged(b, b.top_grad(0))));
  }
  LayerTraits traits() const override {
    const auto loss_at_chance = [*this, mode = normalization(Options::BATCH_SIZE)](const Shape& scores) {
      return std::log(2) * static_cast<double>(scores.count()) / divisor(mode, scores.count(), scores[0]);
    };
    return {.role = LayerTraits::Role::kLoss,
            .activation = LayerTraits::Activation::kSigmoid,
            .loss_at_chance = loss_at_chance};
  }

 private:
  Value counted(const Pass& pass) const {
    return options().has_ignore_label() ? not_equal(trunc(second(pass)), options().ignore_label()) : Value();
  }
  Value zero_ignored(const Pass& pass, Value x) const { return counted(pass) ? where(counted(pass), x, 0) : x; }
  Value averaged(const Pass& pass, Value x) const {
    const Shape& shape = pass.bottom(0).shape();
    return normalized(x, normalization(Options::BATCH_SIZE), counted(pass), shape.count(), shape[0]);
  }
};
CORTADO_REGISTER_LAYER(SigmoidCrossEntropyLoss);

// Draws similar pairs of rows together, and pushes the others at least a margin apart.
class ContrastiveLoss final : public PairLoss {
 public:
  explicit ContrastiveLoss(const LayerParameter& layer) : PairLoss(layer), p_(layer.contrastive_loss_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(3, 3);
    infer_pair(s);
    if (expect_axes(s, 0, 2)[0] != s.bottom(2).count()) {
      throw UserError("{} pairs need as many labels, but bottom 2 is {}", s.bottom(0)[0], s.bottom(2).to_string());
    }
  }
  void forward(Forward& f) const override {
    const Value label = exact(f.bottom(2));
    f.warn_unless(
        equal(label, 0) + equal(label, 1), label,
        "the label {} is neither 1, for a similar pair, nor 0. It counts as similar unless its whole part is 0.");
    const Value gap = shortfall(f);
    const Value losses = where(similar(f), squared_distance(f), p_.legacy_version() ? gap : gap * gap);
    f.set_top(0, sum(keep_nan(similar(f), losses)) * (per_sample(f) / 2));
  }
  void backward(Backward& b) const override {
    // Caffe adds this to the distance, which keeps the gradient of an identical pair finite.
    constexpr double kCushion = 1e-4;
    const Value gap = shortfall(b);
    const Value push = p_.legacy_version() ? sign(gap) : gap / (sqrt(squared_distance(b)) + kCushion);
    const Value gradient = rows(difference(b), 1) * (where(similar(b), 1, -push) * (b.top_grad(0) * per_sample(b)));
    b.add_bottom_grad(0, gradient);
    b.add_bottom_grad(1, -gradient);
  }
  LayerTraits traits() const override { return {.role = LayerTraits::Role::kLoss, .predictions = 2}; }

 private:
  static Value similar(const Pass& pass) {
    return trunc(reshape(exact(pass.bottom(2)), {pass.bottom(2).shape().count(), 1}));
  }
  static Value squared_distance(const Pass& pass) {
    const Value d = rows(difference(pass), 1);
    return sum(d * d, {1});
  }
  Value shortfall(const Pass& pass) const {
    return maximum(p_.margin() - (p_.legacy_version() ? squared_distance(pass) : sqrt(squared_distance(pass))), 0);
  }
  caffe::ContrastiveLossParameter p_;
};
CORTADO_REGISTER_LAYER(ContrastiveLoss);

}  // namespace
}  // namespace cortado
