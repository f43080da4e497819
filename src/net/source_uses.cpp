#include "net/source_uses.h"

#include <algorithm>
#include <set>

namespace cortado {
namespace {

// Where a blob's values come from. Each set is part of the one before it.
struct Origins {
  std::set<SourceTop> all;
  std::set<SourceTop> targets;   // through layers that learn nothing
  std::set<SourceTop> unscaled;  // through layers that keep classes
  bool is_stacked = false;       // its samples come from several batches, one after another
};

void add(std::set<SourceTop>& to, const std::set<SourceTop>& more) { to.insert(more.begin(), more.end()); }

Origins origins_of_tops(const NetLayer& layer, const std::vector<Origins>& blobs) {
  Origins tops{.is_stacked = stacks_batches(*layer.definition)};
  bool is_predicted = false;
  for (int i = 0; i < std::ssize(layer.bottoms); ++i) {
    const Origins& bottom = blobs[layer.bottoms[i]];
    const TargetFlow flow = flow_of_bottom(*layer.definition, i);
    if (flow == TargetFlow::kShapeOnly) continue;
    add(tops.all, bottom.all);
    tops.is_stacked |= bottom.is_stacked;
    is_predicted |= flow == TargetFlow::kOther || bottom.all != bottom.targets;
    add(tops.targets, bottom.targets);
    if (flow == TargetFlow::kUnscaled) add(tops.unscaled, bottom.unscaled);
  }
  if (is_predicted) tops.targets = tops.unscaled = {};
  return tops;
}

// Notes the targets in one bottom of a loss or score, and the inputs that they are compared with.
void add_targets(const NetLayer& layer, int bottom, const std::vector<Origins>& blobs, SourceUses& uses) {
  const Origins& own = blobs[layer.bottoms[bottom]];
  std::set<SourceTop> inputs;
  bool is_stacked = own.is_stacked;
  for (int i = 0; i < std::ssize(layer.bottoms); ++i) {
    const Origins& other = blobs[layer.bottoms[i]];
    if (i == bottom || (i > 0 && !other.targets.empty())) continue;  // a second target, such as weights, is no input
    add(inputs, other.all);
    is_stacked |= other.is_stacked;
  }
  const bool has_one_input = !inputs.empty() && inputs.begin()->layer == inputs.rbegin()->layer;
  for (const SourceTop& target : own.targets) {
    if (inputs.contains(target)) continue;  // an autoencoder's image is read as an image
    const TargetUse use = own.unscaled.contains(target)
                              ? use_of_bottom(*layer.definition, layer.layer->traits(), bottom)
                              : TargetUse::kValues;
    uses.targets[target] = std::max(uses.targets[target], use);
    for (const SourceTop& input : inputs) {
      if (!is_stacked && input.layer != target.layer) uses.pairs.push_back({input, target, has_one_input});
    }
  }
}

bool compares_bottoms(const NetLayer& layer) {
  const LayerTraits::Role role = layer.layer->traits().role;
  return role == LayerTraits::Role::kLoss || role == LayerTraits::Role::kScore;
}

}  // namespace

SourceUses find_source_uses(const std::vector<NetLayer>& layers, size_t blobs, const std::vector<int>& sources) {
  std::vector<Origins> origins(blobs);
  for (const int source : sources) {
    for (int top = 0; top < std::ssize(layers[source].tops); ++top) {
      const std::set<SourceTop> itself = {SourceTop{source, top}};
      origins[layers[source].tops[top]] = {itself, itself, itself};
    }
  }
  SourceUses uses;
  for (const NetLayer& layer : layers) {
    if (layer.bottoms.empty()) continue;
    for (int i = 0; compares_bottoms(layer) && i < std::ssize(layer.bottoms); ++i) add_targets(layer, i, origins, uses);
    const Origins tops = origins_of_tops(layer, origins);
    for (const int top : layer.tops) origins[top] = tops;
  }

  // Two layers that both bring inputs and targets, as in a Siamese net, are data sets of their own.
  std::set<int> with_targets, with_inputs;
  for (const auto& entry : uses.targets) with_targets.insert(entry.first.layer);
  for (const SourcePair& pair : uses.pairs) with_inputs.insert(pair.input.layer);
  std::erase_if(uses.pairs, [&](const SourcePair& pair) {
    return !pair.is_certain && with_targets.contains(pair.input.layer) && with_inputs.contains(pair.target.layer);
  });
  return uses;
}

}  // namespace cortado
