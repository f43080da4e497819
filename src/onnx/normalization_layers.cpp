// Layers that reduce their bottom, or divide it by a statistic.

#include <algorithm>

#include "deploy/folding.h"
#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

struct Moments {
  Moments(const Tensor& x, const Ints& axes)
      : mean(reduce("ReduceMean", x, axes)),
        centred(x - mean),
        variance(reduce("ReduceMean", centred * centred, axes)) {}
  Tensor mean, centred, variance;
};

// BatchNorm and both forks' BN. The scale and the shift, if there are any, are blob `scale` and the next.
void batch_norm(const LayerExport& e, float eps, size_t scale) {
  if (const std::optional<ChannelAffine> affine = as_channel_affine(e.layer(), e.bottom_shape(), e.blobs())) {
    const Tensor scaled = e.bottom() * e.per_channel({affine->scale.begin(), affine->scale.end()});
    return e.set_top(
        e.reshape(scaled + e.per_channel({affine->shift.begin(), affine->shift.end()}), e.bottom_dims(), e.top_dims()));
  }
  Ints axes = range(0, e.bottom_shape().rank());
  std::erase(axes, 1);
  const Moments batch(e.bottom(), axes);
  Tensor y = batch.centred / op("Sqrt", {batch.variance + eps});
  if (scale < e.blobs().size()) {
    y = y * e.per_channel(e.blobs()[scale].data);
    y = y + e.per_channel(e.blobs()[scale + 1].data);
  }
  e.set_top(e.reshape(y, e.bottom_dims(), e.top_dims()));
  for (int i = 1; i < e.num_tops(); ++i)
    e.set_top(e.reshape(i == 1 ? batch.mean : batch.variance, {}, e.top_dims(i)), i);
}

void bvlc_batch_norm(const LayerExport& e) {
  const float eps = e.options().batch_norm_param().eps();
  batch_norm(e, e.blobs().size() > 3 ? std::max(eps, 1e-5F) : eps, 3);
}

void fork_bn(const LayerExport& e) { batch_norm(e, e.blobs().size() > 2 ? e.options().bn_param().eps() : 1e-9F, 0); }

// ONNX's own operator has a fixed eps.
void mvn(const LayerExport& e) {
  const caffe::MVNParameter& p = e.options().mvn_param();
  const Tensor x = e.reshape(e.bottom(), e.bottom_dims(), e.top_dims());
  const Moments sample(x, range(p.across_channels() ? 1 : 2, e.top_shape().rank()));
  e.set_top(p.normalize_variance() ? sample.centred / (op("Sqrt", {sample.variance}) + p.eps()) : sample.centred);
}

Tensor neighbourhood_mean(const Tensor& x, int64_t height, int64_t width) {
  return op("AveragePool", {x},
            {{"kernel_shape", Ints{height, width}},
             {"pads", Ints{height / 2, width / 2, height / 2, width / 2}},
             {"count_include_pad", int64_t{1}}});
}

void lrn(const LayerExport& e) {
  constexpr int64_t kLargestInTensorRt = 15;
  const caffe::LRNParameter& p = e.options().lrn_param();
  const Tensor& x = e.bottom();
  const int64_t size = p.local_size();
  const bool across = p.norm_region() == caffe::LRNParameter::ACROSS_CHANNELS;
  if (across && p.alpha() > 0 && p.beta() > 0 && size <= kLargestInTensorRt) {
    return e.set_top(op("LRN", {x}, {{"size", size}, {"alpha", p.alpha()}, {"beta", p.beta()}, {"bias", p.k()}}));
  }
  const Ints swap = {0, 2, 1, 3};
  const Tensor mean = across ? transpose(neighbourhood_mean(transpose(x * x, swap), size, 1), swap)
                             : neighbourhood_mean(x * x, size, size);
  e.set_top(x * op("Pow", {mean * p.alpha() + (across ? p.k() : 1), e.graph().number(-p.beta())}));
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

Exporters normalization_exporters() {
  return {{"ArgMax", arg_max}, {"BatchNorm", bvlc_batch_norm}, {"BN", fork_bn},     {"LRN", lrn},
          {"MVN", mvn},        {"Reduction", reduction},       {"Softmax", softmax}};
}

}  // namespace cortado::onnx
