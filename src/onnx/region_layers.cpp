// Proposing regions and pooling them. The poolings that ONNX has no operator for are exported from their calls.

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "layers/anchors.h"
#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

void roi_pooling(const LayerExport& e) {
  const caffe::ROIPoolingParameter& p = e.options().roi_pooling_param();
  Tensor regions = e.reshape(e.bottom(1), e.bottom_dims(1), sub(e.bottom_dims(1), 0, 2));
  if (p.pad_ratio() != 0) {
    const Tensor first = slice(regions, 1, 1, 3), last = slice(regions, 1, 3, 5);
    const Tensor pad = (last - first + 1) * p.pad_ratio();
    regions = concat({slice(regions, 1, 0, 1), first - pad, last + pad}, 1);
  }
  e.set_top(op("MaxRoiPool", {e.bottom(0), regions},
               {{"pooled_shape", Ints{p.pooled_h(), p.pooled_w()}}, {"spatial_scale", p.spatial_scale()}}));
}

// The boxes [n, 4] and the scores [n] of all anchors, cell by cell.
std::pair<Tensor, Tensor> candidates(const LayerExport& e, const caffe::ProposalParameter& p) {
  GraphBuilder& g = e.graph();
  const int64_t anchors = e.bottom_shape()[1] / 2, height = e.bottom_shape()[2], width = e.bottom_shape()[3];
  const auto reshaped = [&](const Tensor& x, const Ints& sizes) { return op("Reshape", {x, g.ints(sizes)}); };
  std::vector<float> cells;
  for (int64_t cell = 0; cell < height * width; ++cell) {
    for (const int64_t place : {cell % width, cell / width}) {
      cells.push_back(static_cast<float>(place * p.feat_stride()) + static_cast<float>(p.base_size()) / 2);
    }
  }
  const Tensor offsets = reshaped(transpose(e.bottom(1), {0, 2, 3, 1}), {-1, anchors, 4});
  const Tensor side = g.floats(anchor_sides(p), {anchors, 2});
  const Tensor centre = slice(offsets, 2, 0, 2) * side + g.floats(cells, {height * width, 1, 2});
  const Tensor half = op("Exp", {slice(offsets, 2, 2, 4)}) * side * 0.5;

  const Tensor info = reshaped(e.bottom(2), {-1}), last_pixel = gather(info, 0, g.ints({1, 0})) + -1.0;
  const Tensor scale = gather(info, 0, g.ints({e.bottom_shape(2).count() > 3 ? 3 : 2, 2}));
  const auto clipped = [&](const Tensor& corner) { return op("Max", {op("Min", {corner, last_pixel}), g.number(0)}); };
  const Tensor low = clipped(centre - half), high = clipped(centre + half);
  const Tensor fits = cast(op("LessOrEqual", {scale * p.min_size(), high - low + 1}), Type::kFloat);
  const Tensor scores = transpose(slice(e.bottom(0), 1, anchors, 2 * anchors), {0, 2, 3, 1});
  return {reshaped(concat({low, high}, 2), {-1, 4}),
          reshaped(scores, {-1}) * reshaped(reduce("ReduceMin", fits, {2}), {-1})};
}

void proposal(const LayerExport& e) {
  if (e.layer().trims_lists && !e.top_dims()[0].is_free()) {
    throw UserError("the layers after it take only one number of regions, and it gives any").hint(kExportTheRestByHand);
  }
  GraphBuilder& g = e.graph();
  const caffe::ProposalParameter& p = e.options().proposal_param();
  const auto [boxes, scores] = candidates(e, p);
  const int64_t count = std::min<int64_t>(p.pre_nms_topn(), e.bottom_shape().count() / 2);
  const Tensor best = g.node("TopK", {scores, g.ints({count})}, {}, 2)[1];
  // Ranks stand in for the scores, so that equal ones keep their order. ONNX's sides lack the last pixel.
  std::vector<float> ranks(count);
  std::iota(ranks.rbegin(), ranks.rend(), 1.F);
  const Tensor outlines = unsqueeze(gather(boxes, 0, best) + g.floats({0, 0, 1, 1}, {4}), {0});
  const Tensor kept = op("NonMaxSuppression", {outlines, g.floats(ranks, {1, 1, count}), g.ints({p.post_nms_topn()}),
                                               g.floats({std::min(p.nms_thresh(), 1.F)}, {1})});
  const Tensor chosen = gather(best, 0, gather(kept, 1, g.ints({2}, {})));
  e.set_top(op("Pad", {gather(boxes, 0, chosen), g.ints({0, 1, 0, 0})}));
  if (e.num_tops() > 1) e.set_top(gather(scores, 0, chosen), 1);
}

}  // namespace

Exporters region_exporters() { return {{"Proposal", proposal}, {"ROIPooling", roi_pooling}}; }

}  // namespace cortado::onnx
