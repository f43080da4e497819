// Layers that reduce their bottom, or divide it by a statistic.

#include "deploy/folding.h"
#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

// Stored statistics, scale and shift become one product and one sum.
void batch_norm(const LayerExport& e) {
  const std::optional<ChannelAffine> affine = as_channel_affine(e.layer(), e.bottom_shape(), e.blobs());
  if (!affine) return export_from_tape(e);
  const Tensor scaled = e.bottom() * e.per_channel({affine->scale.begin(), affine->scale.end()});
  const Tensor y = scaled + e.per_channel({affine->shift.begin(), affine->shift.end()});
  e.set_top(e.reshape(y, e.bottom_dims(), e.top_dims()));
}

void softmax(const LayerExport& e) {
  e.set_top(op("Softmax", {e.bottom()}, {{"axis", e.axis(e.options().softmax_param().axis())}}));
}

void reduction(const LayerExport& e) {
  using Options = caffe::ReductionParameter;
  const Options& p = e.options().reduction_param();
  const Tensor& x = e.bottom();
  const Tensor terms = p.operation() == Options::ASUM ? op("Abs", {x}) : p.operation() == Options::SUMSQ ? x * x : x;
  const Ints axes = range(e.top_shape().rank(), e.bottom_shape().rank());
  e.set_top(reduce(p.operation() == Options::MEAN ? "ReduceMean" : "ReduceSum", terms, axes, false) * p.coeff());
}

// Of equal scores Caffe puts the higher index first and TopK the lower, so TopK sees the axis backwards.
void arg_max(const LayerExport& e) {
  const caffe::ArgMaxParameter& p = e.options().argmax_param();
  GraphBuilder& g = e.graph();
  const Dims& given = e.bottom_dims();
  Dims dims = p.has_axis() ? given : Dims{given[0], 1, product(given, 1)};
  const int64_t axis = p.has_axis() ? e.axis(p.axis()) : 2;
  const Tensor x = e.reshape(e.bottom(), given, dims);

  Tensor values, indices;
  if (p.top_k() == 1) {
    values = reduce("ReduceMax", x, {axis});
    indices = op("ArgMax", {x}, {{"axis", axis}, {"select_last_index", int64_t{1}}});
  } else {
    const Tensor backwards = op("Slice", {x, g.ints({-1}), g.ints({INT32_MIN}), g.ints({axis}), g.ints({-1})});
    const std::vector<Tensor> best = g.node("TopK", {backwards, g.ints({p.top_k()})}, {{"axis", axis}}, 2);
    values = best[0];
    const Tensor size = e.size_of(dims[axis]);
    indices = size - g.ints({1}) - best[1];
  }
  indices = cast(indices, Type::kFloat);
  if (p.has_axis()) return e.set_top(p.out_max_val() ? values : indices);
  const Tensor y = p.out_max_val() ? concat({indices, values}, 1) : indices;
  e.set_top(unsqueeze(y, range(3, e.top_shape().rank())));
}

}  // namespace

Tensor lrn_across_channels(const Tensor& x, const LrnWindow& w) {
  constexpr int64_t kLargestInTensorRt = 15;
  const int64_t size = w.size;
  if (w.alpha > 0 && w.beta > 0 && size <= kLargestInTensorRt) {
    return op("LRN", {x}, {{"size", size}, {"alpha", w.alpha}, {"beta", w.beta}, {"bias", w.k}});
  }
  const Ints swap = {0, 2, 1, 3};
  const Tensor mean = op(
      "AveragePool", {transpose(x * x, swap)},
      {{"kernel_shape", Ints{size, 1}}, {"pads", Ints{size / 2, 0, size / 2, 0}}, {"count_include_pad", int64_t{1}}});
  return x * op("Pow", {transpose(mean, swap) * w.alpha + w.k, x.graph->number(-w.beta)});
}

Exporters normalization_exporters() {
  return {{"ArgMax", arg_max},
          {"BatchNorm", batch_norm},
          {"BN", batch_norm},
          {"Reduction", reduction},
          {"Softmax", softmax}};
}

}  // namespace cortado::onnx
