#include "layers/target_flow.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "proto/caffe.pb.h"

namespace cortado {
namespace {

bool is_one_of(const caffe::LayerParameter& layer, std::initializer_list<std::string_view> types) {
  return std::find(types.begin(), types.end(), layer.type()) != types.end();
}

}  // namespace

TargetUse use_of_bottom(const caffe::LayerParameter& layer, const LayerTraits& traits, int bottom) {
  if (layer.type() == "EuclideanLoss") return TargetUse::kValues;
  if (bottom != 1) return TargetUse::kUnknown;
  if (traits.labels || is_one_of(layer, {"MultinomialLogisticLoss", "HingeLoss"})) return TargetUse::kClasses;
  return traits.activation == LayerTraits::Activation::kSigmoid ? TargetUse::kProbabilities : TargetUse::kUnknown;
}

TargetFlow flow_of_bottom(const caffe::LayerParameter& layer, int bottom) {
  if (is_one_of(layer, {"Crop", "Interp"})) return bottom == 0 ? TargetFlow::kUnscaled : TargetFlow::kShapeOnly;
  if (is_one_of(layer, {"Split", "Reshape", "Flatten", "Slice", "Concat", "Tile", "Permute"}) ||
      (layer.type() == "Pooling" && layer.pooling_param().pool() == caffe::PoolingParameter::MAX) ||
      (layer.type() == "Power" && layer.power_param().scale() == 1 && layer.power_param().power() == 1)) {
    return TargetFlow::kUnscaled;
  }
  return is_one_of(layer, {"Pooling", "Power", "Threshold", "ArgMax", "Eltwise"}) ? TargetFlow::kComputed
                                                                                  : TargetFlow::kOther;
}

bool stacks_batches(const caffe::LayerParameter& layer) {
  const caffe::ConcatParameter& p = layer.concat_param();
  return layer.type() == "Concat" && (p.has_concat_dim() ? p.concat_dim() == 0 : p.axis() == 0);
}

}  // namespace cortado
