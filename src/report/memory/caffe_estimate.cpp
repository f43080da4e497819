#include "report/memory/caffe_estimate.h"

#include <algorithm>
#include <map>
#include <string>

#include "net/net.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

constexpr int64_t kFloatBytes = 4;

int64_t bytes_of(const Net& net, int blob) { return kFloatBytes * net.blobs()[blob].shape.count(); }

bool is_in_place(const Net& net, const NetLayer& layer, size_t top) {
  return top < layer.bottoms.size() && net.blobs()[layer.bottoms[top]].name == net.blobs()[layer.tops[top]].name;
}

// Whether its tops use the data and diff of its bottom.
bool only_renames(const NetLayer& layer) {
  if (layer.type == "Concat") return layer.bottoms.size() == 1;
  if (layer.type == "Slice") return layer.tops.size() == 1;
  return layer.type == "Reshape" || layer.type == "Flatten";
}

int64_t column_bytes(const Net& net, const NetLayer& layer) {
  const bool is_transposed = layer.type == "Deconvolution";
  if (layer.type != "Convolution" && !is_transposed) return 0;
  const Shape& weights = layer.params[0].shape;
  const Shape& wide = net.blobs()[is_transposed ? layer.tops[0] : layer.bottoms[0]].shape;
  const Shape& narrow = net.blobs()[is_transposed ? layer.bottoms[0] : layer.tops[0]].shape;
  const int spatial = wide.rank() - (weights.rank() - 2);
  const int64_t taps = weights.count(2, weights.rank()), places = narrow.count(spatial, narrow.rank());
  const bool needs_no_unfolding = taps == 1 && places == wide.count(spatial, wide.rank());
  return needs_no_unfolding ? 0 : kFloatBytes * wide[spatial - 1] * taps * places;
}

// In multiples of the first bottom.
int copies_of_bottom(const Net& net, const NetLayer& layer, bool backward) {
  static const std::map<std::string, int> kAlways = {{"BatchNorm", 2},
                                                     {"BN", 2},
                                                     {"MVN", 1},
                                                     {"SoftmaxWithLoss", 1},
                                                     {"EuclideanLoss", 1},
                                                     {"InfogainLoss", 1},
                                                     {"ContrastiveLoss", 1},
                                                     {"SigmoidCrossEntropyLoss", 1}};
  const caffe::LayerParameter& definition = *layer.definition;
  const bool in_place = !layer.tops.empty() && is_in_place(net, layer, 0);
  if (layer.type == "BatchNorm" && in_place && backward) return 3;
  if (const auto found = kAlways.find(layer.type); found != kAlways.end()) return found->second;
  if (layer.type == "Scale" || layer.type == "PReLU") return in_place ? 1 : 0;
  if (layer.type == "Dropout") return layer.training ? 1 : 0;
  if (layer.type == "Eltwise") return definition.eltwise_param().operation() == caffe::EltwiseParameter::MAX ? 1 : 0;
  if (layer.type != "LRN") return 0;
  if (definition.lrn_param().norm_region() == caffe::LRNParameter::ACROSS_CHANNELS) return 1;
  return backward ? 8 : 3;
}

// In multiples of the first top.
int copies_of_top(const NetLayer& layer, bool backward) {
  if (layer.type == "Pooling") {
    const bool averages = layer.definition->pooling_param().pool() == caffe::PoolingParameter::AVE;
    return averages || layer.tops.size() > 1 ? 0 : 1;
  }
  // The blobs of the unrolled net.
  if (layer.type == "LSTM") return backward ? 2 * 23 : 23;
  if (layer.type == "RNN") return backward ? 2 * 8 : 8;
  // Batches that are fetched ahead.
  return layer.type == "Data" || layer.type == "ImageData" || layer.type == "DenseImageData" ? 3 : 0;
}

int64_t internal_bytes(const Net& net, const NetLayer& layer, bool backward) {
  int64_t bytes = 0;
  if (!layer.bottoms.empty()) bytes += copies_of_bottom(net, layer, backward) * bytes_of(net, layer.bottoms[0]);
  if (!layer.tops.empty()) bytes += copies_of_top(layer, backward) * bytes_of(net, layer.tops[0]);
  return bytes;
}

}  // namespace

std::vector<CaffeEstimate::Item> CaffeEstimate::items() const {
  return {{"data", "Data of all blobs", data},
          {"diff", "Diff of all blobs", diff},
          {"internals", "Layers' internal buffers", internals},
          {"columns", "im2col buffers (not with cuDNN)", columns},
          {"weights", "Weights and their diffs", weights},
          {"history", "Solver history", history}};
}

CaffeEstimate& CaffeEstimate::operator+=(const CaffeEstimate& other) {
  data += other.data;
  diff += other.diff;
  internals += other.internals;
  columns += other.columns;
  weights += other.weights;
  history += other.history;
  return *this;
}

CaffeEstimate estimate_caffe(const Net& net, bool backward, int history_slots) {
  CaffeEstimate estimate;
  std::vector<bool> has_diff(net.blobs().size());
  std::vector<int> readers(net.blobs().size());
  for (const NetLayer& layer : net.layers()) {
    bool runs_backward = net.force_backward();
    for (const NetLayer::Use& use : layer.params) runs_backward |= net.params()[use.param].lr_mult != 0;
    for (const int blob : layer.bottoms) {
      runs_backward |= has_diff[blob];
      ++readers[blob];
    }
    runs_backward &= backward;

    for (size_t i = 0; i < layer.tops.size(); ++i) {
      const int blob = layer.tops[i];
      const bool is_mask = layer.type == "Pooling" && i == 1;
      has_diff[blob] = runs_backward && !is_mask;
      if (is_in_place(net, layer, i) || only_renames(layer)) continue;
      if (layer.type != "Split") estimate.data += bytes_of(net, blob);
      if (has_diff[blob]) estimate.diff += bytes_of(net, blob);
    }
    estimate.internals += internal_bytes(net, layer, runs_backward);
    estimate.columns += column_bytes(net, layer);
  }
  // The tops of an inserted Split share their data, but each has a diff.
  for (int blob = 0; blob < static_cast<int>(readers.size()); ++blob) {
    if (readers[blob] > 1 && has_diff[blob]) estimate.diff += readers[blob] * bytes_of(net, blob);
  }
  for (const Parameter& param : net.params()) {
    if (param.borrowed) continue;
    estimate.weights += (backward ? 2 : 1) * kFloatBytes * param.shape.count();
    estimate.history += history_slots * kFloatBytes * param.shape.count();
  }
  return estimate;
}

}  // namespace cortado
