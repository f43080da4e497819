#include "solver/layer_rates.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/suggest.h"
#include "formats/prototxt/source_map.h"
#include "layers/batch_norm.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

// Is asked about each layer once, in the order of the file.
class FrozenLayers {
 public:
  explicit FrozenLayers(const caffe::SolverParameter& solver)
      : solver_(solver), is_before_(solver.has_freeze_before()) {}

  bool has_next(const std::string& name) {
    is_before_ = is_before_ && name != solver_.freeze_before();
    return is_before_ ||
           std::ranges::any_of(solver_.freeze(), [&](const std::string& pattern) { return matches(pattern, name); });
  }

 private:
  const caffe::SolverParameter& solver_;
  bool is_before_;
};

void check_frozen_names(const caffe::SolverParameter& solver, const std::vector<NetLayer>& layers) {
  std::vector<std::string> all, with_weights;
  for (const NetLayer& layer : layers) {
    all.push_back(layer.name);
    if (!layer.params.empty()) with_weights.push_back(layer.name);
  }
  if (solver.has_freeze_before() && std::ranges::count(all, solver.freeze_before()) == 0) {
    throw UserError(where(solver, "freeze_before"), "the train net has no layer '{}'", solver.freeze_before())
        .hint(did_you_mean(solver.freeze_before(), all));
  }
  for (int i = 0; i < solver.freeze_size(); ++i) {
    const std::string& pattern = solver.freeze(i);
    if (std::ranges::any_of(with_weights, [&](const std::string& name) { return matches(pattern, name); })) continue;
    const auto starts_so = [&](const std::string& name) { return name.starts_with(pattern); };
    throw UserError(where(solver, "freeze", i), "'{}' matches no layer of the train net that has weights", pattern)
        .hint(std::ranges::any_of(with_weights, starts_so) ? fmt::format("did you mean '{}*'?", pattern)
                                                           : did_you_mean(pattern, with_weights));
  }
}

// Whether the blob has one value for each channel or output, as biases and the scales of norms do.
bool is_bias_or_norm(const NetLayer& layer, const Parameter& param) {
  const LayerTraits traits = layer.layer->traits();
  if (traits.linear) return param.index > 0;
  int long_axes = 0;
  for (int axis = 0; axis < param.shape.rank(); ++axis) long_axes += param.shape[axis] > 1 ? 1 : 0;
  return long_axes <= 1;
}

// By layer: the most layers with a matrix of weights that follow it on any path. Counting from the end gives every head
// the full rate, and a table that enters in mid-net the rate of its place.
std::vector<int> distances_from_end(const std::vector<NetLayer>& layers, const std::vector<Parameter>& params) {
  std::vector<int> distances(layers.size());
  std::map<int, int> of_blob;
  for (size_t i = layers.size(); i-- > 0;) {
    const NetLayer& layer = layers[i];
    for (const int top : layer.tops) distances[i] = std::max(distances[i], of_blob[top]);
    const bool counts = std::ranges::any_of(
        layer.params, [&](const NetLayer::Use& use) { return !is_bias_or_norm(layer, params[use.param]); });
    for (const int bottom : layer.bottoms) of_blob[bottom] = std::max(of_blob[bottom], distances[i] + (counts ? 1 : 0));
  }
  return distances;
}

void scale_rates_by_depth(double first_mult, const std::vector<NetLayer>& layers, std::vector<Parameter>& params) {
  const std::vector<int> distances = distances_from_end(layers, params);
  int farthest = 1;
  for (const Parameter& param : params) farthest = std::max(farthest, distances[param.layer]);
  for (Parameter& param : params) {
    param.lr_mult *= static_cast<float>(std::pow(first_mult, static_cast<double>(distances[param.layer]) / farthest));
  }
}

}  // namespace

void freeze_statistics(const caffe::SolverParameter& solver, caffe::NetParameter& net) {
  FrozenLayers frozen(solver);
  for (caffe::LayerParameter& layer : *net.mutable_layer()) {
    if (frozen.has_next(layer.name())) use_stored_statistics(layer);
  }
}

void adjust_params(const caffe::SolverParameter& solver, const std::vector<NetLayer>& layers,
                   std::vector<Parameter>& params) {
  check_frozen_names(solver, layers);
  if (solver.has_first_layer_lr_mult()) scale_rates_by_depth(solver.first_layer_lr_mult(), layers, params);
  FrozenLayers frozen(solver);
  for (const NetLayer& layer : layers) {
    if (!frozen.has_next(layer.name)) continue;
    for (const NetLayer::Use& use : layer.params) params[use.param].lr_mult = params[use.param].decay_mult = 0;
  }
  for (Parameter& param : params) {
    if (!solver.decay_biases_and_norms() && is_bias_or_norm(layers[param.layer], param)) param.decay_mult = 0;
    if (solver.ema_decay() > 0 && (param.statistic || param.lr_mult != 0)) param.average_key = "average/" + param.key;
  }
}

}  // namespace cortado
