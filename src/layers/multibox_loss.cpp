// SSD's loss: it matches priors with the true boxes, mines the negatives, and sums over both.

#include <cmath>
#include <limits>

#include "ir/builder.h"
#include "ir/selection_ops.h"
#include "layers/box_coding.h"
#include "layers/field_checker.h"
#include "layers/loss_layer.h"

namespace cortado {
namespace {

using MultiBoxOptions = caffe::MultiBoxLossParameter;

// The terms of the loss in one pass. With N images and P priors, a value for each prior is [N, 1, P, 1]. Each class has
// a set of matches of its own where its own predictions are matched, and a value for each match is [N, sets, P, 1].
class MultiBoxTerms {
 public:
  MultiBoxTerms(const Pass& pass, const MultiBoxOptions& p)
      : p_(p),
        sizes_(pass.bottom(0).shape(), pass.bottom(1).shape(), pass.bottom(2).shape(), p.num_classes(),
               p.share_location()),
        sets_(p.use_prior_for_matching() ? 1 : sizes_.locations),
        coder_(pass.bottom(2), p.code_type(), p.encode_variance_in_target()),
        labels_(pass.bottom(3)),
        offsets_(offsets_by_location(pass.bottom(0), sizes_)),
        stored_scores_(reshape(pass.bottom(1), {sizes_.images, 1, sizes_.priors, sizes_.classes})),
        scores_(exact(stored_scores_)) {
    if (p.map_object_to_agnostic()) labels_.classes = constant(scores_, background() + 1, labels_.classes.shape());
    is_used_ = p.use_difficult_gt() ? labels_.is_real : where(labels_.is_difficult, 0, labels_.is_real);
    match();
    mine();
  }

  const HeadSizes& sizes() const { return sizes_; }
  Value matches() const { return is_match_; }

  void check_labels(Forward& f) const {
    const auto holds_below = [&](Value x, int64_t end) {
      return where(labels_.is_real, greater_equal(x, 0) * less(x, static_cast<double>(end)), 1);
    };
    f.require(holds_below(labels_.images, sizes_.images), labels_.images,
              fmt::format("a box belongs to image {{}}, but the batch has {}", sizes_.images));
    const Value is_object = where(labels_.is_real, not_equal(labels_.classes, background()), 1);
    f.require(holds_below(labels_.classes, sizes_.classes) * is_object, labels_.classes,
              fmt::format("a box has the class {{}}, but the classes are 0 to {}, and {} is the background",
                          sizes_.classes - 1, background()));
  }

  Value offset_loss() const { return sum(where(is_match_, offset_losses(), 0)); }
  Value class_loss() const { return sum(where(is_counted_, class_losses(), 0)); }

  // Both in the order of their bottom.
  Value offset_gradient(Value factor) const {
    const Value slope = p_.loc_loss_type() == MultiBoxOptions::L2 ? errors_ : minimum(maximum(errors_, -1), 1);
    Value gradient = where(is_match_, slope * factor, 0);
    if (sizes_.locations > sets_) gradient = where(equal(iota(gradient, offsets_.shape(), 1), classes_), gradient, 0);
    return permute(gradient, {0, 2, 1, 3});
  }
  Value class_gradient(Value factor) const {
    const Value probabilities = is_softmax() ? exp(scores_ - largest()) * (1 / total()) : sigmoid(scores_);
    // Narrowing it in this shape saves storing it as float32 first.
    return scores_.builder().conform(where(is_counted_, (probabilities - one_hot()) * factor, 0), stored_scores_);
  }

 private:
  float background() const { return static_cast<float>(p_.background_label_id()); }
  bool is_softmax() const { return p_.conf_loss_type() == MultiBoxOptions::SOFTMAX; }
  Value priors() const { return along(coder_.priors(), 2, 4); }
  static Value is_inside(Value corners) { return greater_equal(corners, 0) * less_equal(corners, 1); }

  void match() {
    const Value compared = p_.use_prior_for_matching() ? priors() : exact(coder_.decode(offsets_));
    Value candidates = compared;
    if (p_.ignore_cross_boundary_bbox()) {
      is_barred_ = max(1 - is_inside(compared), {3});
      candidates = where(is_barred_, 0, compared);
    }
    const Value group = sets_ > 1 ? labels_.images * static_cast<double>(sets_) + labels_.classes : labels_.images;
    const Matches found = match_boxes(reshape(candidates, {candidates.shape().count(0, 2), sizes_.priors, 4}),
                                      labels_.boxes, where(is_used_, group, -1), sizes_.images * sets_);
    Value truths = found.paired;
    if (p_.match_type() == MultiBoxOptions::PER_PREDICTION) {
      truths = where(less(truths, 0) * greater_equal(found.overlap, p_.overlap_threshold()), found.nearest, truths);
    }
    const Shape by_match{sizes_.images, sets_, sizes_.priors, 1};
    truths = reshape(truths, by_match);
    overlaps_ = reshape(found.overlap, by_match);
    is_match_ = greater_equal(truths, 0);
    classes_ = gather(along(labels_.classes, 2, 4), 2, truths);
    const Value matched_class = max(where(is_match_, classes_, -1), {1});
    targets_ = where(less(matched_class, 0), background(), matched_class);

    const Value predicted = sizes_.locations > sets_ ? gather(offsets_, 1, classes_) : offsets_;
    errors_ = predicted - coder_.encode(gather(along(labels_.boxes, 2, 4), 2, truths));
    if (p_.encode_variance_in_target()) errors_ = errors_ / coder_.variances();
    if (p_.bp_inside()) errors_ = where(is_inside(compared), errors_, 0);
  }

  void mine() {
    if (p_.mining_type() == MultiBoxOptions::NONE) {
      is_counted_ = constant(scores_, 1);
      return;
    }
    Value is_free = 1 - is_match_;
    if (is_barred_) is_free = where(is_barred_, 0, is_free);
    if (p_.mining_type() == MultiBoxOptions::MAX_NEGATIVE) {
      const Value losses = where(is_free * less(overlaps_, p_.neg_overlap()), class_losses(), kAbsentScore);
      is_counted_ = is_match_ + hardest(losses, sum(is_match_, {2}) * p_.neg_pos_ratio());
      return;
    }
    const Value images = iota(scores_, {sizes_.images, 1}, 0);
    const Value has_boxes = max(equal(images, labels_.images) * is_used_, {1});
    const Value chosen = hardest(class_losses() + where(is_match_, offset_losses(), 0), has_boxes * p_.sample_size());
    is_match_ = is_match_ * chosen;
    is_counted_ = is_match_ + is_free * chosen;
  }

  // Marks the priors of highest loss, as many as `counts` says for each image.
  Value hardest(Value losses, Value counts) const {
    const Shape shape = losses.shape();
    losses = rows(losses, 1);
    counts = rows(counts, 1);
    const caffe::NonMaximumSuppressionParameter& nms = p_.nms_param();
    if (!p_.has_nms_param() || nms.nms_threshold() <= 0) return reshape(mark_best(losses, counts), shape);
    if (nms.top_k() == 0) return constant(losses, 0, shape);

    constexpr double kLeastArea = 1e-5;
    const int64_t length = nms.top_k() < 0 ? sizes_.priors : std::min<int64_t>(nms.top_k(), sizes_.priors);
    const Shape ranking{sizes_.images, 1, length, 1};
    const Value places = reshape(top_k(losses, length).places, ranking);
    const Value boxes = gather(p_.use_prior_for_nms() ? priors() : coder_.decode(offsets_), 2, places);
    const Value sides = maximum(slice(boxes, 3, 2, 4) - slice(boxes, 3, 0, 2), 0);
    const Value is_valid =
        greater_equal(places, 0) * greater_equal(slice(sides, 3, 0, 1) * slice(sides, 3, 1, 2), kLeastArea);
    const Value kept =
        suppress(reshape(boxes, {sizes_.images, length, 4}), rows(is_valid, 1), length, {nms.nms_threshold()});
    const Value is_taken = greater_equal(kept, 0) * less(iota(kept, kept.shape(), 1), floor(counts));
    const Value taken = reshape(where(is_taken, gather(rows(places, 1), 1, kept), -1), ranking);
    return scatter_planes(constant(taken, 1, ranking), taken, sizes_.priors, 1);
  }

  Value offset_losses() const {
    const Value half_squares = errors_ * errors_ * 0.5;
    if (p_.loc_loss_type() == MultiBoxOptions::L2) return sum(half_squares, {3});
    return sum(where(less(abs(errors_), 1), half_squares, abs(errors_) - 0.5), {3});
  }

  Value one_hot() const { return equal(iota(scores_, scores_.shape(), 3), targets_); }
  Value largest() const { return max(scores_, {3}); }
  Value total() const { return sum(exp(scores_ - largest()), {3}); }
  Value class_losses() const {
    if (!is_softmax()) return sum(relu(scores_) - scores_ * one_hot() + log1p(exp(-abs(scores_))), {3});
    const Value surprise = (largest() - exact(gather(stored_scores_, 3, targets_))) + log(total());
    return minimum(surprise, -std::log(std::numeric_limits<float>::min()));
  }

  const MultiBoxOptions& p_;
  HeadSizes sizes_;
  int64_t sets_;
  BoxCoder coder_;
  LabelRows labels_;
  Value offsets_, stored_scores_, scores_;
  Value is_used_;                                    // by label
  Value is_match_, is_barred_, overlaps_, classes_;  // by match
  Value errors_;                                     // [N, sets, P, 4]; meaningless where there is no match
  Value targets_, is_counted_;                       // by prior: its class, and whether that has a loss
};

void check_options(const LayerParameter& layer) {
  constexpr const char* kBlock = "multibox_loss_param";
  const MultiBoxOptions& p = layer.multibox_loss_param();
  const FieldChecker check(layer, kBlock);
  class_count(layer, kBlock, p.num_classes());
  check.between(p.background_label_id(), "background_label_id", 0, p.num_classes() - 1);
  check.require(!p.map_object_to_agnostic() || (p.num_classes() == 2 && p.background_label_id() == 0),
                "map_object_to_agnostic", "needs a num_classes of 2, with the background as class 0");
  const bool mines = p.mining_type() != MultiBoxOptions::NONE;
  check.require(!p.has_do_neg_mining() || p.do_neg_mining() == mines, "do_neg_mining",
                "contradicts mining_type, whose default is MAX_NEGATIVE; give mining_type alone");
  check.require(p.share_location() || !mines, "share_location", "can be false only with 'mining_type: NONE'");
  check.require(p.mining_type() != MultiBoxOptions::HARD_EXAMPLE || p.sample_size() > 0, "sample_size",
                "must be at least 1");
  check.require(std::isfinite(p.loc_weight()), "loc_weight", "must be a finite number");
  check.require(p.neg_pos_ratio() >= 0, "neg_pos_ratio", "must be at least 0");
  check.require(!std::isnan(p.overlap_threshold()), "overlap_threshold", "must be a number");
  check.require(!std::isnan(p.neg_overlap()), "neg_overlap", "must be a number");
  check.require(!std::isnan(p.nms_param().nms_threshold()), "nms_param.nms_threshold", "must be a number");
}

// Bottoms: offsets, scores, priors and labels.
class MultiBoxLoss final : public LossLayer {
 public:
  // As in the fork, a bottom that gets no gradient has no term in the loss either.
  explicit MultiBoxLoss(const LayerParameter& layer)
      : LossLayer(layer),
        p_(layer.multibox_loss_param()),
        counts_offsets_(layer.propagate_down_size() < 1 || layer.propagate_down(0)),
        counts_classes_(layer.propagate_down_size() < 2 || layer.propagate_down(1)) {
    check_options(layer);
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(4, 4);
    infer_tops(s, 1);
    [[maybe_unused]] const HeadSizes checked(s.bottom(0), s.bottom(1), s.bottom(2), p_.num_classes(),
                                             p_.share_location());
    LabelRows::check_shape(s.bottom(3), 3);
  }
  void forward(Forward& f) const override {
    const MultiBoxTerms terms(f, p_);
    terms.check_labels(f);
    Value loss = f.constant(0);
    if (counts_offsets_) loss = loss + terms.offset_loss() * p_.loc_weight();
    if (counts_classes_) loss = loss + terms.class_loss();
    f.set_top(0, averaged(loss, terms));
  }
  void backward(Backward& b) const override {
    const MultiBoxTerms terms(b, p_);
    const Value factor = averaged(b.top_grad(0), terms);
    b.add_bottom_grad(0, terms.offset_gradient(factor * p_.loc_weight()));
    b.add_bottom_grad(1, terms.class_gradient(factor));
  }
  LayerTraits traits() const override {
    return {.role = LayerTraits::Role::kLoss, .predictions = 2, .skips_idle_rows = true};
  }

 private:
  Value averaged(Value x, const MultiBoxTerms& terms) const {
    const HeadSizes& sizes = terms.sizes();
    return normalized(x, normalization(), terms.matches(), sizes.images * sizes.priors, sizes.images);
  }

  MultiBoxOptions p_;
  bool counts_offsets_, counts_classes_;
};
CORTADO_REGISTER_LAYER(MultiBoxLoss);

}  // namespace
}  // namespace cortado
