// The losses, and the Softmax that two of them begin with.

#include <cmath>
#include <limits>

#include "formats/weights/stored_blob.h"
#include "layers/builtin.h"
#include "layers/helpers.h"
#include "layers/labels.h"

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

class Loss : public Layer {
 public:
  explicit Loss(const LayerParameter& layer) : loss_(layer.loss_param()) {
    if (loss_.label_smoothing() != 0 && layer.type() != "SoftmaxWithLoss") {
      throw UserError("label_smoothing is for SoftmaxWithLoss only");
    }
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
  static double divisor(Options::NormalizationMode mode, int64_t all, int64_t batch) {
    return static_cast<double>(mode == Options::NONE ? 1 : mode == Options::BATCH_SIZE ? batch : all);
  }
  // x over that divisor. `counted` is null or marks the labels that are not ignored.
  static Value normalized(Value x, Options::NormalizationMode mode, Value counted, int64_t all, int64_t batch) {
    if (mode == Options::VALID && counted) return x / maximum(sum(counted), 1);
    return scaled(x, 1 / divisor(mode, all, batch));
  }

 private:
  Options loss_;
};

// A loss on the softmax of its first bottom, which it can give as a second top.
class SoftmaxLoss : public Loss {
 public:
  SoftmaxLoss(const LayerParameter& layer, int axis) : Loss(layer), axis_(axis) {}

  void forward(Forward& f) const final {
    const Exponentials softmax(f.bottom(0), axis_);
    const Labels labels = labels_of(f);
    labels.require_in_range(f);
    f.set_top(0, averaged(f, labels, sum(labels.zero_ignored(losses(f, softmax, labels)))));
    if (f.num_tops() > 1) f.set_top(1, softmax.probabilities());
  }
  void backward(Backward& b) const final {
    const Labels labels = labels_of(b);
    const Value p = Exponentials(b.bottom(0), axis_).probabilities();
    if (b.has_top_grad(0)) {
      b.add_bottom_grad(0, labels.zero_ignored(gradient(b, p, labels, averaged(b, labels, b.top_grad(0)))));
    }
    if (b.num_tops() > 1 && b.has_top_grad(1)) b.add_bottom_grad(0, softmax_gradient(p, b.top_grad(1), axis_));
  }
  LayerTraits traits() const override {
    return {.role = LayerTraits::Role::kLoss,
            .activation = LayerTraits::Activation::kSoftmax,
            .class_axis = axis_,
            .labels = LayerTraits::Labels{ignored_label(options())}};
  }

 protected:
  // One for each label.
  virtual Value losses(const Pass& pass, const Exponentials& softmax, const Labels& labels) const = 0;
  // Of those losses with respect to the scores, times the scalar `factor`.
  virtual Value gradient(const Pass& pass, Value probabilities, const Labels& labels, Value factor) const = 0;

  int class_axis(const Shape& scores) const { return scores.canonical_axis(axis_); }
  // Returns the number of classes.
  int64_t infer_classes(Shapes& s) const {
    infer_tops(s, 2);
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

class SoftmaxWithLoss final : public SoftmaxLoss {
 public:
  explicit SoftmaxWithLoss(const LayerParameter& layer)
      : SoftmaxLoss(layer, layer.softmax_param().axis()),
        smoothing_(options().label_smoothing()),
        gives_probabilities_(layer.top_size() > 1) {
    if (!(smoothing_ >= 0 && smoothing_ <= 1)) {
      throw UserError("label_smoothing is {}, and must lie between 0 and 1", options().label_smoothing());
    }
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    const int64_t classes = infer_classes(s);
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
    traits.loss_at_chance = [mode, axis = traits.class_axis](const Shape& scores) {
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
  double smoothing_;
  bool gives_probabilities_;
};
CORTADO_REGISTER_LAYER(SoftmaxWithLoss);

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

// A loss with one label for each sample, whose other axes together are the classes.
class SampleLoss : public Loss {
 public:
  using Loss::Loss;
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
class PairLoss : public Loss {
 public:
  using Loss::Loss;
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
    const auto loss_at_chance = [mode = normalization(Options::BATCH_SIZE)](const Shape& scores) {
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
