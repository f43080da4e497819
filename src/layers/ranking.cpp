// Layers that order scores. Of two equal scores, the one with the higher index comes first. A NaN among the
// scores has no place in the order, and makes the result NaN.

#include <algorithm>
#include <limits>

#include "layers/builtin.h"
#include "layers/helpers.h"
#include "layers/labels.h"

namespace cortado {
namespace {

void check_top_k(int64_t top_k, int64_t choices) {
  expect_positive("top_k", top_k);
  if (top_k > choices) throw UserError("top_k is {}, but there are only {} to choose from", top_k, choices);
}

class Accuracy final : public LabelScore {
 public:
  explicit Accuracy(const LayerParameter& layer) : p_(layer.accuracy_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(2, 2);
    s.expect_tops(1, 2);
    const int64_t classes = s.bottom(0)[p_.axis()];
    check_top_k(p_.top_k(), classes);
    Labels::check_count(s, s.bottom(0), p_.axis());
    s.set_top(0, {});
    if (s.num_tops() > 1) s.set_top(1, {classes});
  }
  void forward(Forward& f) const override {
    const Value x = exact(f.bottom(0));
    const Shape& shape = x.shape();
    const int axis = shape.canonical_axis(p_.axis());
    const Labels labels(f, shape, axis, ignored_label(p_));
    f.require(is_finite(labels.values()), labels.values(), "a label is {}");
    if (checks_range()) {
      f.warn_unless(labels.in_range(), labels.values(),
                    fmt::format("label {{}} counts as a miss, since the {} classes are numbered 0 to {}. If it marks "
                                "samples without a class, give it as ignore_label.",
                                shape[axis], shape[axis] - 1));
    }

    const Value own = labels.pick(x);
    const Value no_better = where(less_equal(labels.classes(), labels.values()), less_equal(x, own), less(x, own));
    const Value rank = sum(keep_nan(x, no_better), {axis});
    const Value is_among_best = greater(rank, static_cast<double>(shape[axis] - p_.top_k()));
    const Value hit = labels.zero_ignored(keep_nan(rank, is_among_best * labels.in_range()));
    const Value counted =
        labels.counted() ? maximum(sum(labels.counted()), 1) : f.constant(static_cast<float>(hit.shape().count()));
    f.set_top(0, sum(hit) / counted);
    if (f.num_tops() == 1) return;
    const Value members = labels.zero_ignored(labels.one_hot());
    const Shape& per_class = labels.classes().shape();
    f.set_top(1, sum_to(members * hit, per_class) / maximum(sum_to(members, per_class), 1));
  }
  void backward(Backward& /*b*/) const override {}
  LayerTraits traits() const override {
    return {.role = LayerTraits::Role::kScore,
            .class_axis = p_.axis(),
            .labels = LayerTraits::Labels{.ignored = ignored_label(p_), .ignored_rows_change_nothing = p_.axis() > 0}};
  }

 private:
  caffe::AccuracyParameter p_;
};
CORTADO_REGISTER_LAYER(Accuracy);

class ArgMax final : public Layer {
 public:
  explicit ArgMax(const LayerParameter& layer) : p_(layer.argmax_param()) {}

  void infer(Shapes& s) const override {
    s.expect_bottoms(1, 1);
    s.expect_tops(1, 1);
    const Shape& x = expect_axes(s, 0, 1);
    const int64_t choices = p_.has_axis() ? x[p_.axis()] : x.count(1, x.rank());
    check_top_k(p_.top_k(), choices);
    if (p_.top_k() > kLargestK) throw UserError("top_k is {}, and may be at most {}", p_.top_k(), kLargestK);
    if (choices > kMostChoices) throw UserError("a float cannot tell more than {} indices apart", kMostChoices);
    if (p_.has_axis()) return s.set_top(0, x.with(p_.axis(), p_.top_k()));
    const Shape ones(std::vector<int64_t>(std::max(x.rank(), 3) - 3, 1));
    s.set_top(0, Shape{x[0], p_.out_max_val() ? 2 : 1, p_.top_k()}.append(ones));
  }
  void forward(Forward& f) const override {
    const Shape& shape = f.bottom(0).shape();
    Value x = exact(f.bottom(0));
    if (!p_.has_axis()) x = reshape(x, {shape[0], 1, shape.count(1, shape.rank())});
    const int axis = p_.has_axis() ? shape.canonical_axis(p_.axis()) : 2;

    const Value index = iota(x, x.shape(), axis);
    std::vector<Value> values = {max(x, {axis})};
    std::vector<Value> indices = {max(where(equal(x, values[0]), index, 0), {axis})};
    while (values.size() < p_.top_k()) {
      const Value later = where(less(index, indices.back()), less_equal(x, values.back()), less(x, values.back()));
      values.push_back(max(where(later, x, -std::numeric_limits<double>::infinity()), {axis}));
      indices.push_back(max(where(later * equal(x, values.back()), index, 0), {axis}));
    }
    for (size_t i = 0; i < values.size(); ++i) {
      indices[i] = keep_nan(values[0], indices[i]);
      if (i > 0) values[i] = keep_nan(values[0], values[i]);
    }

    if (!p_.out_max_val()) return f.set_top(0, concat(indices, axis));
    f.set_top(0, p_.has_axis() ? concat(values, axis) : concat({concat(indices, axis), concat(values, axis)}, 1));
  }
  void backward(Backward& /*b*/) const override {}
  LayerTraits traits() const override {
    return {.ranking = LayerTraits::Ranking{.axis = p_.has_axis() ? std::optional(p_.axis()) : std::nullopt,
                                            .has_values = p_.out_max_val()}};
  }

 private:
  static constexpr int64_t kMostChoices = int64_t{1} << 24;
  // Each of the k results takes two ops, so a larger k would make a huge Program.
  static constexpr int64_t kLargestK = 10'000;
  caffe::ArgMaxParameter p_;
};
CORTADO_REGISTER_LAYER(ArgMax);

}  // namespace
}  // namespace cortado
