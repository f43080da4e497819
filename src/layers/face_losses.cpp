// The layers with which face recognition draws the features of one class together.

#include <cmath>
#include <numbers>
#include <utility>

#include "layers/labels.h"
#include "layers/loss_layer.h"
#include "layers/scaled_pass.h"

namespace cortado {
namespace {

// Gives the layer a blob with a row for each class, and returns the shape of the samples, which need a label each.
Shape infer_class_rows(Shapes& s, int axis, int64_t classes, const caffe::FillerParameter& filler) {
  const auto [samples, features] = s.bottom(0).split_at(axis);
  if (s.num_bottoms() > 1 && s.bottom(1).count() != samples.count()) {
    throw UserError("features of {} need {} labels, but bottom 1 ({}) has {}", s.bottom(0).to_string(), samples.count(),
                    s.bottom(1).to_string(), s.bottom(1).count())
        .hint("the features come first, then the labels");
  }
  s.add_param(Shape{classes, features.count()}, to_filler(filler));
  return samples;
}

Labels labels_of(const Pass& pass) { return {pass, {pass.bottom(1).shape().count(), pass.param(0).shape()[0]}, 1}; }

// Wen et al., 2016: half the squared distance of each sample from its class's centre.
class CenterLoss final : public LossLayer {
 public:
  explicit CenterLoss(const LayerParameter& layer) : LossLayer(layer), p_(layer.center_loss_param()) {
    expect_positive("num_output", p_.num_output());
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    infer_tops(s, 1);
    infer_class_rows(s, p_.axis(), p_.num_output(), p_.center_filler());
  }
  void forward(Forward& f) const override {
    labels_of(f).require_in_range(f);
    f.set_top(0, sum(offsets(f) * offsets(f)) * (per_sample(f) / 2));
  }
  void backward(Backward& b) const override {
    b.add_bottom_grad(0, offsets(b) * (b.top_grad(0) * per_sample(b)));
    // The centres move by a rule of their own, which no loss_weight enters.
    const Labels labels = labels_of(b);
    const Value classes = reshape(labels.values(), {b.bottom(1).shape().count()});
    const Value pull = scatter_add_rows(-offsets(b), classes, p_.num_output());
    b.add_param_grad(0, with_loss_scale(b, pull / (transpose(sum(labels.one_hot(), {0})) + 1)));
  }
  LayerTraits traits() const override {
    return {.role = LayerTraits::Role::kLoss, .may_start_at_zero = true, .has_sparse_gradients = true};
  }

 private:
  Value offsets(const Pass& pass) const {
    return rows(exact(pass.bottom(0)), p_.axis()) - gather(pass.param(0), 0, labels_of(pass).values());
  }
  caffe::CenterLossParameter p_;
};
CORTADO_REGISTER_LAYER(CenterLoss);

// psi = (-1)^k cos(m theta) - 2k with k = floor(m theta / pi), which falls steadily as theta grows from 0 to pi.
struct Margin {
  Margin(Value cosine, int m) {
    Value k = constant(cosine, 0);
    for (int i = 1; i < m; ++i) k = k + less(cosine, std::cos(std::numbers::pi * i / m));
    // Chebyshev's polynomials: cos(m theta) is T(m), and its derivative by the cosine is m U(m - 1).
    Value t_before = constant(cosine, 1), t = cosine, u_before = constant(cosine, 0), u = constant(cosine, 1);
    for (int i = 1; i < m; ++i) {
      t_before = std::exchange(t, 2 * cosine * t - t_before);
      u_before = std::exchange(u, 2 * cosine * u - u_before);
    }
    const Value side = 1 - 2 * (k - 2 * floor(k / 2));
    psi = side * t - 2 * k;
    slope = side * u * m;
  }
  Value psi, slope;  // the slope is by the cosine
};

// SphereFace (Liu et al., 2017): an InnerProduct with rows of length 1, in which the true class has its angle
// multiplied. The carry counts the passes, over which the margin fades in. Without labels there is no margin.
class MarginInnerProduct final : public CarryingLayer {
 public:
  explicit MarginInnerProduct(const LayerParameter& layer) : p_(layer.margin_inner_product_param()) {
    expect_positive("num_output", p_.num_output());
    if (!(p_.base() >= 0 && p_.gamma() >= 0 && p_.lambda_min() >= 0 && p_.iteration() >= 0)) {
      throw UserError("base, gamma, lambda_min and iteration must be at least 0");
    }
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 2);
    s.expect_tops(1, s.num_bottoms());
    s.set_top(0, infer_class_rows(s, p_.axis(), p_.num_output(), p_.weight_filler()).append(p_.num_output()));
    if (s.num_tops() > 1) s.set_top(1, Shape{1});
  }
  std::vector<Shape> carry_shapes(const Shapes& s) const override { return std::vector<Shape>(s.num_bottoms() - 1); }

  std::vector<Value> forward_from_carry(Forward& f, const std::vector<Value>& carry) const override {
    const Value w = unit_rows(f), scores = matmul(rows(f.bottom(0), p_.axis()), transpose(w));
    // A test leaves the weights alone, so that a run is the same wherever its tests fall.
    if (f.training()) f.store_param(0, w);
    if (carry.empty()) {
      f.set_top(0, scores);
      return {};
    }
    const Labels labels = labels_of(f);
    labels.require_in_range(f);
    const Value lambda = plain_share(carry[0]);
    const Angle own = angle_to_own_row(f);
    const Value blended = own.length * (lambda * own.cosine + Margin(own.cosine, multiple()).psi) / (1 + lambda);
    f.set_top(0, where(labels.one_hot(), blended, exact(scores)));
    if (f.num_tops() > 1) f.set_top(1, lambda);
    return {carry[0] + 1};
  }

  // These are the fork's gradients, on which its recipes rest. The weights get those of a plain InnerProduct, and the
  // margin's gradient is scaled as the fork scales it.
  void backward_from_carry(Backward& b, const std::vector<Value>& carry) const override {
    const Value dy = rows(b.top_grad(0), -1);
    b.add_param_grad(0, matmul(transpose(dy), rows(b.bottom(0), p_.axis())));
    Value dx = matmul(dy, unit_rows(b));
    if (!carry.empty() && multiple() > 1) {
      const Angle own = angle_to_own_row(b);
      const Margin margin(own.cosine, multiple());
      const Value along_x = (margin.psi - margin.slope * own.cosine) * own.reciprocal;
      const Value size = sqrt(margin.slope * margin.slope + along_x * along_x);
      const Value direction = where(greater(size, 0), (margin.slope * own.row + along_x * own.x) / size, own.row);
      dx = dx + (direction - own.row) * (labels_of(b).pick(dy) / (1 + plain_share(carry[0])));
    }
    b.add_bottom_grad(0, dx);
  }
  LayerTraits traits() const override {
    return {.class_axis = -1, .labels = LayerTraits::Labels{}, .summary = fmt::format("margin {}", multiple())};
  }

 private:
  // Between each sample and the row of its class. A sample of zeros has a cosine of 0.
  struct Angle {
    Value x, row, length, reciprocal, cosine;
  };
  Angle angle_to_own_row(const Pass& pass) const {
    const Value x = rows(exact(pass.bottom(0)), p_.axis()), row = gather(unit_rows(pass), 0, labels_of(pass).values());
    const Value length = sqrt(sum(x * x, {1})), reciprocal = where(equal(length, 0), 0, 1 / length);
    return {x, row, length, reciprocal, sum(x * row, {1}) * reciprocal};
  }

  // A row that has length 1 but for rounding keeps its bits, so a pass that is run again gives the same.
  static Value unit_rows(const Pass& pass) {
    constexpr double kRounding = 2e-6;
    const Value w = pass.param(0), square = sum(w * w, {1});
    return w * where(less(abs(square - 1), kRounding) + equal(square, 0), 1, 1 / sqrt(square));
  }

  int multiple() const { return p_.type() + 1; }
  Value plain_share(Value passes) const {
    const Value iteration = passes + (static_cast<double>(p_.iteration()) + 1);
    return maximum(p_.base() * pow(1 + p_.gamma() * iteration, -p_.power()), p_.lambda_min());
  }

  caffe::MarginInnerProductParameter p_;
};
CORTADO_REGISTER_LAYER(MarginInnerProduct);

}  // namespace
}  // namespace cortado
