#include "job/weight_warnings.h"

#include <glog/logging.h>

#include <algorithm>
#include <optional>
#include <set>

#include "runtime/engine.h"

namespace cortado {
namespace {

// The place in Net::params() of the layer's stored variances, if it has such and its use of the batch's is as given.
std::optional<int> stored_variances(const NetLayer& layer, bool uses_batch) {
  const auto form = layer.layer->traits().channel_affine;
  if (!form || !form->variance || form->uses_batch(layer.training) != uses_batch) return std::nullopt;
  return layer.params.at(*form->variance).param;
}

}  // namespace

void warn_of_zero_weights(const Net& net, const std::vector<int>& zero_params) {
  std::vector<std::string> learning, frozen;
  for (const int index : zero_params) {
    const Parameter& param = net.params()[index];
    const NetLayer& layer = net.layers()[param.layer];
    const LayerTraits traits = layer.layer->traits();
    const bool is_scale = traits.channel_affine && traits.channel_affine->scale == param.index;
    const bool is_matrix = param.index == 0 && param.shape.rank() >= 2;
    if (param.lr_mult == 0 && (is_scale || (is_matrix && !traits.may_start_at_zero))) frozen.push_back(layer.name);
    if (param.lr_mult != 0 && is_matrix && !traits.may_start_at_zero) learning.push_back(layer.name);
  }
  LOG_IF(WARNING, !learning.empty()) << "The weights of " << list_names(learning)
                                     << " start all zero. No gradient passes through such a layer, "
                                     << "and a hidden one may never learn. Try weight_filler { type: \"msra\" }.";
  LOG_IF(WARNING, !frozen.empty())
      << "The weights of " << list_names(frozen) << " are all zero and frozen, so no signal and no gradient will ever "
      << "pass through them. Load them with --weights or give them a filler; a Deconvolution that upsamples needs "
      << "weight_filler { type: \"bilinear\" } and a group for each channel.";
}

void warn_of_missing_statistics(const Net& net, Engine& engine) {
  std::set<int> measured;  // a layer may be tied to one that takes the statistics
  for (const NetLayer& layer : net.layers()) {
    if (const auto param = stored_variances(layer, /*uses_batch=*/true)) measured.insert(*param);
  }
  std::vector<std::string> names;
  for (const NetLayer& layer : net.layers()) {
    const auto param = stored_variances(layer, /*uses_batch=*/false);
    if (!param || measured.contains(*param) || !engine.has_state(net.params()[*param].key)) continue;
    const std::vector<float> variances = engine.read_state(net.params()[*param].key);
    if (std::all_of(variances.begin(), variances.end(), [](float v) { return v == 0; })) names.push_back(layer.name);
  }
  LOG_IF(WARNING, !names.empty())
      << "The stored statistics of " << list_names(names) << " are all zero, and with use_global_stats nothing will "
      << "fill them, so each such layer divides by the root of its eps. Remove use_global_stats to train from "
      << "scratch, or load trained statistics with --weights.";
}

void warn_of_batch_statistics_in_test(const Net& net) {
  std::vector<std::string> names;
  for (const NetLayer& layer : net.layers()) {
    if (!layer.training && stored_variances(layer, /*uses_batch=*/true)) names.push_back(layer.name);
  }
  LOG_IF(WARNING, !names.empty())
      << "With use_global_stats: false, the TEST net normalises by each batch in " << list_names(names) << ", so a "
      << "sample's result depends on the others in its batch. Remove the field to use the trained statistics.";
}

std::string list_names(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 5;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMostShown); ++i) text += (i > 0 ? ", '" : "'") + names[i] + "'";
  if (names.size() > kMostShown) text += fmt::format(" and {} more", names.size() - kMostShown);
  return text;
}

}  // namespace cortado
