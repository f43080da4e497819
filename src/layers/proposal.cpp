// The region proposals of Faster R-CNN, with the fields of PVANet's layer. A side is x2 - x1 + 1 pixels throughout.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/selection_ops.h"
#include "layers/anchors.h"
#include "layers/builtin.h"
#include "layers/helpers.h"
#include "layers/row_lists.h"

namespace cortado {
namespace {

class Proposal final : public Layer, public ListMaker {
 public:
  explicit Proposal(const LayerParameter& layer) : p_(layer.proposal_param()) {
    expect_positive("feat_stride", p_.feat_stride());
    expect_positive("base_size", p_.base_size());
    expect_positive("pre_nms_topn", p_.pre_nms_topn());
    expect_positive("post_nms_topn", p_.post_nms_topn());
    if (!(p_.nms_thresh() >= 0)) throw UserError("nms_thresh is {}, and must be at least 0", p_.nms_thresh());
    const auto are_usable = [](const auto& numbers) {
      return !numbers.empty() && std::ranges::all_of(numbers, [](float x) { return x > 0 && std::isfinite(x); });
    };
    if (!are_usable(p_.ratio()) || !are_usable(p_.scale())) {
      throw UserError("proposal_param needs at least one ratio and one scale, all above 0")
          .hint("Faster R-CNN has ratio: [0.5, 1, 2] scale: [8, 16, 32]");
    }
  }

  void infer(Shapes& s) const override {
    s.expect_bottoms(3, 3);
    s.expect_tops(1, 2);
    const Shape& scores = expect_image(s, 0);
    if (scores[0] != 1) throw UserError("it takes one image at a time, but the scores are {}", scores.to_string());
    if (scores[1] != 2 * anchors() || s.bottom(1) != scores.with(1, 4 * anchors())) {
      throw UserError("{} anchors need scores of {} and offsets of {}, but these are {} and {}", anchors(),
                      scores.with(1, 2 * anchors()).to_string(), scores.with(1, 4 * anchors()).to_string(),
                      scores.to_string(), s.bottom(1).to_string())
          .hint("there is an anchor for each pair of a ratio and a scale");
    }
    if (s.bottom(2).count() < 3) {
      throw UserError("bottom 2 is {}, and must hold the image's height, width and scale", s.bottom(2).to_string());
    }
    s.set_top(0, Shape{p_.post_nms_topn(), 5});
    if (s.num_tops() > 1) s.set_top(1, Shape{p_.post_nms_topn()});
  }
  std::optional<List> list_of(int /*top*/) const override { return List{}; }

  void forward(Forward& f) const override {
    constexpr float kLargest = std::numeric_limits<float>::max();
    const auto [boxes, scores] = candidates(f);
    // Every candidate keeps a rank, so that there is always a region, and a NaN shows in the first.
    const Value order = where(equal(scores, scores), maximum(scores, -kLargest), kLargest);
    const Value best = top_k(order, std::min<int64_t>(p_.pre_nms_topn(), scores.shape()[0])).places;
    const Value kept = suppress(gather(boxes, 0, along(best, 0, 2)), greater_equal(best, 0), p_.post_nms_topn(),
                                {.threshold = p_.nms_thresh(), .side_offset = 1});
    const Value is_real = greater_equal(kept, 0), chosen = gather(best, 0, kept);
    const Value regions = pad_with_zeros(gather(boxes, 0, along(chosen, 0, 2)), 1, 1, 0);
    f.set_top(0, where(along(is_real, 0, 2), regions, kIdle));
    if (f.num_tops() > 1) f.set_top(1, where(is_real, gather(scores, 0, chosen), kIdle));
  }
  void backward(Backward& /*b*/) const override {}
  LayerTraits traits() const override { return {.summary = fmt::format("best {}", p_.post_nms_topn())}; }

 private:
  // For each cell and within it each anchor.
  struct Candidates {
    Value boxes, scores;  // [n, 4] and [n]
  };

  int64_t anchors() const { return int64_t{p_.ratio_size()} * p_.scale_size(); }

  // Points and sizes have the axes row, column, anchor, and then x and y.
  Candidates candidates(const Pass& pass) const {
    const int64_t height = pass.bottom(0).shape()[2], width = pass.bottom(0).shape()[3];
    const Shape points{height, width, anchors(), 2};
    const auto by_cell = [&](Value x, int64_t numbers) {
      return reshape(permute(exact(x), {0, 2, 3, 1}), points.with(3, numbers));
    };
    const Value offsets = by_cell(pass.bottom(1), 4), is_y = iota(offsets, points, 3);
    const Value info = reshape(exact(pass.bottom(2)), {pass.bottom(2).shape().count()});
    const auto pair_from = [&](int64_t y, int64_t x) {
      return where(is_y, slice(info, 0, y, y + 1), slice(info, 0, x, x + 1));
    };
    // Faster R-CNN's own scripts give one scale for both axes.
    const Value last_pixel = pair_from(0, 1) - 1, scale = pair_from(2, info.shape()[0] > 3 ? 3 : 2);

    const Value side = table(offsets, anchor_sides(p_), {anchors(), 2});
    const Value cell = where(is_y, iota(offsets, points, 0), iota(offsets, points, 1));
    const Value centre = slice(offsets, 3, 0, 2) * side + (cell * p_.feat_stride() + p_.base_size() / 2.0);
    const Value half = exp(slice(offsets, 3, 2, 4)) * side * 0.5;
    const auto clipped = [&](Value corner) { return maximum(minimum(corner, last_pixel), 0); };
    const Value low = clipped(centre - half), high = clipped(centre + half);

    const Value is_small = max(less(high - low + 1, scale * p_.min_size()), {3});
    const Value scores = by_cell(slice(pass.bottom(0), 1, anchors(), 2 * anchors()), 1) * (1 - is_small);
    const int64_t count = height * width * anchors();
    return {reshape(concat({low, high}, 3), {count, 4}), reshape(scores, {count})};
  }

  caffe::ProposalParameter p_;
};
CORTADO_REGISTER_LAYER(Proposal);

}  // namespace
}  // namespace cortado
