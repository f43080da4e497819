// Softmax, and the losses that begin with one.

#include <cmath>
#include <limits>

#include "formats/weights/stored_blob.h"
#include "layers/labels.h"
#include "layers/loss_layer.h"

namespace cortado {
namespace {

// The pieces of a softmax along one axis, none of which overflows.
struct Exponentials {
  Exponentials(Value scores, int class_axis)
      : axis(scores.shape().canonical_axis(class_axis)),
        x(exact(scores)),
        largest(max(x, {axis})),
        total(sum(exp(x - largest), {axis})) {}

  Value probabilities() const { return exp(x - largest) * (1 / total); }
  // -log of the probability that a score has.
  Value surprise(Value score) const { return (largest - score) + log(total); }

  int axis;
  Value x, largest, total;
};

Value softmax_gradient(Value y, Value dy, int axis) { return y * (dy - sum(dy * y, {y.shape().canonical_axis(axis)})); }

class Softmax final : public Layer {
 public:
  explicit Softmax(const LayerParameter& layer) : axis_(layer.softmax_param().axis()) {}

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    s.bottom(0).canonical_axis(axis_);
  }
  void forward(Forward& f) const override { f.set_top(0, Exponentials(f.bottom(0), axis_).probabilities()); }
  void backward(Backward& b) const override { b.add_bottom_grad(0, softmax_gradient(b.top(0), b.top_grad(0), axis_)); }
  LayerTraits traits() const override {
    return {.activation = LayerTraits::Activation::kSoftmax, .class_axis = axis_, .keeps_rows_apart = axis_ > 0};
  }

 private:
  int axis_;
};
CORTADO_REGISTER_LAYER(Softmax);

class LogSoftmax final : public Layer {
 public:
  explicit LogSoftmax(const LayerParameter& layer) : axis_(layer.softmax_param().axis()) {}

  void infer(Shapes& s) const override {
    infer_same_shape(s);
    s.bottom(0).canonical_axis(axis_);
  }
  // The largest term of the sum is 1. Leaving it to log1p keeps the digits of a logarithm that is close to 0.
  void forward(Forward& f) const override {
    const Value x = exact(f.bottom(0)), lowered = x - max(x, {axis_}), is_peak = equal(lowered, 0);
    f.set_top(0, lowered - log1p(sum(where(is_peak, 0, exp(lowered)), {axis_}) + (sum(is_peak, {axis_}) - 1)));
  }
  void backward(Backward& b) const override {
    const Value dy = b.top_grad(0);
    b.add_bottom_grad(0, dy - exp(b.top(0)) * sum(dy, {axis_}));
  }
  LayerTraits traits() const override { return {.keeps_rows_apart = axis_ > 0}; }

 private:
  int axis_;
};
CORTADO_REGISTER_LAYER(LogSoftmax);

// A loss on the softmax of its first bottom, which it can give as a second top.
class SoftmaxLoss : public LossLayer {
 public:
  SoftmaxLoss(const LayerParameter& layer, int axis) : LossLayer(layer), axis_(axis) {}

  void forward(Forward& f) const final {
    const Exponentials softmax(f.bottom(0), axis_);
    const Labels labels = labels_of(f);
    labels.require_in_range(f);
    const Value each = labels.zero_ignored(losses(f, softmax, labels));
    f.set_top(0, averaged(f, labels, sum(each)));
    if (f.num_tops() > 1) f.set_top(1, softmax.probabilities());
    if (f.num_tops() > 2) f.set_top(2, each);
  }
  void backward(Backward& b) const final {
    const Labels labels = labels_of(b);
    const Value p = Exponentials(b.bottom(0), axis_).probabilities();
    if (b.has_top_grad(0)) {
      b.add_bottom_grad(0, labels.zero_ignored(gradient(b, p, labels, averaged(b, labels, b.top_grad(0)))));
    }
    if (b.num_tops() > 1 && b.has_top_grad(1)) b.add_bottom_grad(0, softmax_gradient(p, b.top_grad(1), axis_));
    if (b.num_tops() > 2 && b.has_top_grad(2)) {
      b.add_bottom_grad(0,
                        labels.zero_ignored(gradient(b, p, labels, reshape(b.top_grad(2), labels.values().shape()))));
    }
  }
  LayerTraits traits() const override {
    return {.role = LayerTraits::Role::kLoss,
            .activation = LayerTraits::Activation::kSoftmax,
            .class_axis = axis_,
            .labels = LayerTraits::Labels{ignored_label(options())}};
  }

 protected:
  // The loss of each label.
  virtual Value losses(const Pass& pass, const Exponentials& softmax, const Labels& labels) const = 0;
  // The gradient of those losses with respect to the scores, times `factor`: a scalar, or one for each label.
  virtual Value gradient(const Pass& pass, Value probabilities, const Labels& labels, Value factor) const = 0;

  int class_axis(const Shape& scores) const { return scores.canonical_axis(axis_); }
  // Returns the number of classes.
  int64_t infer_classes(Shapes& s, int most_tops = 2) const {
    infer_tops(s, most_tops);
    if (s.num_tops() > 2) s.set_top(2, s.bottom(1));
    Labels::check_count(s, s.bottom(0), axis_);
    return s.bottom(0)[axis_];
  }

 private:
  Labels labels_of(const Pass& pass) const { return {pass, pass.bottom(0).shape(), axis_, ignored_label(options())}; }
  Value averaged(const Pass& pass, const Labels& labels, Value x) const {
    const Shape& scores = pass.bottom(0).shape();
    return normalized(x, normalization(), labels.counted(), scores.count() / scores[axis_],
                      scores.count(0, class_axis(scores)));
  }
  int axis_;
};

class SoftmaxWithLoss : public SoftmaxLoss {
 public:
  explicit SoftmaxWithLoss(const LayerParameter& layer, int most_tops = 2)
      : SoftmaxLoss(layer, layer.softmax_param().axis()),
        most_tops_(most_tops),
        smoothing_(options().label_smoothing()),
        gives_probabilities_(layer.top_size() > 1) {
    if (!(smoothing_ >= 0 && smoothing_ <= 1)) {
      throw UserError("label_smoothing is {}, and must lie between 0 and 1", options().label_smoothing());
    }
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    const int64_t classes = infer_classes(s, most_tops_);
    if (options().weight_by_label_freqs() && options().class_weighting_size() != classes) {
      throw UserError("class_weighting has {} values, but there are {} classes", options().class_weighting_size(),
                      classes);
    }
  }
  LayerTraits traits() const override {
    LayerTraits traits = SoftmaxLoss::traits();
    const Options::NormalizationMode mode = normalization();
    traits.labels->ignored_rows_change_nothing =
        (mode == Options::VALID || mode == Options::NONE) && !gives_probabilities_ && traits.class_axis > 0;
    if (options().class_weighting_size() > 0) return traits;
    traits.loss_at_chance = [*this, mode, axis = traits.class_axis](const Shape& scores) {
      const int64_t labels = scores.count() / scores[axis], batch = scores.count(0, scores.canonical_axis(axis));
      return std::log(scores[axis]) * static_cast<double>(labels) / divisor(mode, labels, batch);
    };
    return traits;
  }

 private:
  Value losses(const Pass& /*pass*/, const Exponentials& softmax, const Labels& labels) const override {
    Value loss = minimum(softmax.surprise(labels.pick(softmax.x)), -std::log(std::numeric_limits<float>::min()));
    if (smoothing_ > 0) loss = loss * (1 - smoothing_) + softmax.surprise(mean(softmax.x, {softmax.axis})) * smoothing_;
    return class_weighted(loss, labels);
  }
  Value gradient(const Pass& /*pass*/, Value probabilities, const Labels& labels, Value factor) const override {
    const auto classes = static_cast<double>(labels.classes().shape().count());
    const Value target = shifted(scaled(labels.one_hot(), 1 - smoothing_), smoothing_ / classes);
    return (probabilities - target) * class_weighted(factor, labels);
  }
  Value class_weighted(Value x, const Labels& labels) const {
    if (!options().weight_by_label_freqs()) return x;
    const std::vector<float> weights(options().class_weighting().begin(), options().class_weighting().end());
    return x * labels.pick(table(x, weights, labels.classes().shape()));
  }
  int most_tops_;
  double smoothing_;
  bool gives_probabilities_;
};
CORTADO_REGISTER_LAYER(SoftmaxWithLoss);

// R-FCN's form, whose third top has the loss of each label.
struct SoftmaxWithLossOHEM final : SoftmaxWithLoss {
  explicit SoftmaxWithLossOHEM(const LayerParameter& layer) : SoftmaxWithLoss(layer, 3) {}
};
CORTADO_REGISTER_LAYER(SoftmaxWithLossOHEM);

// Row `label` of a matrix H weighs the log-probabilities of all classes.
class InfogainLoss final : public SoftmaxLoss {
 public:
  explicit InfogainLoss(const LayerParameter& layer) : SoftmaxLoss(layer, layer.infogain_loss_param().axis()) {
    if (layer.bottom_size() > 2) return;
    if (!layer.infogain_loss_param().has_source()) {
      throw UserError("the matrix must be a third bottom, or the source of infogain_loss_param");
    }
    stored_matrix_ = read_blob_file(layer.infogain_loss_param().source()).data;
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 3);
    const int64_t classes = infer_classes(s);
    const int64_t count = s.num_bottoms() == 3 ? s.bottom(2).count() : static_cast<int64_t>(stored_matrix_.size());
    if (count != classes * classes) {
      throw UserError("the infogain matrix has {0} elements, but {1} classes need {1}x{1}", count, classes);
    }
  }

 private:
  Value losses(const Pass& pass, const Exponentials& softmax, const Labels& labels) const override {
    const Value surprise = minimum(softmax.surprise(softmax.x), -std::log(kSmallestProbability));
    return sum(weights(pass, labels) * surprise, {softmax.axis});
  }
  Value gradient(const Pass& pass, Value probabilities, const Labels& labels, Value factor) const override {
    const Value h = weights(pass, labels);
    return (probabilities * sum(h, {class_axis(h.shape())}) - h) * factor;
  }
  // H[label, class], in the scores' shape.
  Value weights(const Pass& pass, const Labels& labels) const {
    const Shape& scores = pass.bottom(0).shape();
    const int axis = class_axis(scores);
    const Shape square{scores[axis], scores[axis]};
    const Value h = pass.num_bottoms() == 3 ? reshape(exact(pass.bottom(2)), square)
                                            : table(labels.values(), stored_matrix_, square);
    const Value index = reshape(labels.values(), {scores.count(0, axis), 1, scores.count(axis + 1, scores.rank())});
    return reshape(gather(along(transpose(h), 1, 3), 2, index), scores);
  }
  std::vector<float> stored_matrix_;
};
CORTADO_REGISTER_LAYER(InfogainLoss);

}  // namespace
}  // namespace cortado
