#include "deploy/inference_layers.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/suggest.h"
#include "formats/prototxt/source_map.h"
#include "layers/builtin.h"
#include "layers/sources.h"

namespace cortado {
namespace {

using Role = LayerTraits::Role;
using Activation = LayerTraits::Activation;

bool has_loss_weight(const LayerParameter& layer) {
  return std::any_of(layer.loss_weight().begin(), layer.loss_weight().end(), [](float weight) { return weight != 0; });
}

float weight_of(const LayerParameter& loss) { return loss.loss_weight_size() > 0 ? loss.loss_weight(0) : 1; }

class Pruner {
 public:
  explicit Pruner(caffe::NetParameter& net) : net_(net) {
    for (LayerParameter& layer : *net.mutable_layer()) wire(layer);
  }

  InferenceOutputs prune(const std::vector<std::string>& wanted) {
    for (Step& step : steps_) {
      if (step.traits.role == Role::kLoss && !is_auxiliary(step)) add_prediction_of(step);
    }
    add_loose_ends();
    if (outputs_.empty()) add_inputs_of_composed_losses();
    if (outputs_.empty()) throw UserError(where(net_), "the net computes nothing that could be an output at inference");

    InferenceOutputs outputs;
    for (const int blob : outputs_) {
      const Wire& output = blobs_[blob];
      outputs.names.push_back(output.name);
      if (output.ranked) outputs.class_scores.insert(output.name);
      if (output.fitted && !output.ranked) outputs.regressions.insert(output.name);
    }
    std::set<int> needed = outputs_;
    for (const std::string& name : wanted) needed.insert(find_wanted(name));
    keep_producers_of(needed);
    return outputs;
  }

 private:
  struct Step {
    LayerParameter* layer;
    LayerTraits traits;
    std::vector<int> bottoms, tops;
  };
  struct Wire {
    std::string name;
    int producer = 0;
    bool read = false;
    bool ranked = false, fitted = false;  // whether it is known to score classes, and whether a loss reads it
    // By convention a data layer's first top is the data, and the others are about it.
    bool from_data = false, from_labels = false;
  };

  // The traits of a layer without bottoms are ignored: it cannot be a loss, a score or a sink of anything.
  void wire(LayerParameter& layer) {
    Step step{&layer, layer.bottom_size() > 0 ? traits_of(layer) : LayerTraits{}};
    // A layer that is no loss, and yet takes labels, uses them only to train. Its further tops are about that too.
    if (step.traits.role == Role::kCompute && step.traits.labels && layer.top_size() > 0) {
      layer.mutable_bottom()->DeleteSubrange(1, layer.bottom_size() - 1);
      layer.mutable_top()->DeleteSubrange(1, layer.top_size() - 1);
      layer.clear_propagate_down();
      layer.clear_loss_weight();
    }
    Wire top{.producer = static_cast<int>(steps_.size()), .from_data = layer.bottom_size() == 0};
    for (int i = 0; i < layer.bottom_size(); ++i) {
      const auto found = by_name_.find(layer.bottom(i));
      if (found == by_name_.end()) {
        if (step.traits.role != Role::kCompute && i > 0) continue;  // a label that is not needed
        throw UserError(where(layer, "bottom", i), "layer '{}' reads '{}', which no earlier layer produces",
                        layer.name(), layer.bottom(i))
            .hint(did_you_mean(layer.bottom(i), blob_names()));
      }
      Wire& bottom = blobs_[found->second];
      step.bottoms.push_back(found->second);
      bottom.read = bottom.read || (step.traits.role != Role::kSink && (step.traits.role != Role::kScore || i > 0));
      bottom.ranked = bottom.ranked || (step.traits.role == Role::kScore && i == 0);
      bottom.fitted = bottom.fitted || step.traits.role == Role::kLoss;
      top.from_data = top.from_data || bottom.from_data;
      top.from_labels = top.from_labels || bottom.from_labels;
    }
    for (int i = 0; i < layer.top_size(); ++i) {
      top.name = layer.top(i);
      if (is_source_layer(layer) && source_kind(layer) != SourceKind::kInput) {
        top.from_labels = i > 0;
        top.from_data = i == 0;
      }
      step.tops.push_back(add_blob(top));
    }
    steps_.push_back(std::move(step));
  }

  int add_blob(const Wire& blob) {
    blobs_.push_back(blob);
    return by_name_[blob.name] = static_cast<int>(blobs_.size()) - 1;
  }

  std::vector<std::string> blob_names() const {
    std::vector<std::string> names;
    for (const auto& entry : by_name_) names.push_back(entry.first);
    return names;
  }

  // As in GoogLeNet: a weightier loss of the same type has the same target.
  bool is_auxiliary(const Step& loss) const {
    return std::any_of(steps_.begin(), steps_.end(), [&](const Step& other) {
      return other.traits.role == Role::kLoss && other.layer->type() == loss.layer->type() && loss.bottoms.size() > 1 &&
             other.bottoms.size() > 1 && other.bottoms[1] == loss.bottoms[1] &&
             weight_of(*other.layer) > weight_of(*loss.layer);
    });
  }

  void add_prediction_of(Step& loss) {
    const Activation activation = loss.traits.activation;
    if (activation == Activation::kSoftmax || activation == Activation::kSigmoid) return add_activation(loss);
    for (int i = 1; i < std::min<int64_t>(loss.traits.predictions, std::ssize(loss.bottoms)); ++i)
      outputs_.insert(loss.bottoms[i]);
    // A symmetric loss may name its target first.
    const bool target_first = loss.bottoms.size() == 2 && is_given(loss.bottoms[0]) && !is_given(loss.bottoms[1]);
    outputs_.insert(loss.bottoms[target_first ? 1 : 0]);
  }

  bool is_given(int blob) const {
    return !blobs_[blob].from_data || is_source_layer(*steps_[blobs_[blob].producer].layer);
  }

  // Adds the Softmax or Sigmoid that the loss applies, unless the net has that layer already.
  void add_activation(const Step& loss) {
    const auto does_it = [&](const Step& step) {
      return step.traits.role == Role::kCompute && step.traits.activation == loss.traits.activation &&
             step.bottoms == std::vector{loss.bottoms[0]} && step.tops.size() == 1;
    };
    if (const auto found = std::find_if(steps_.begin(), steps_.end(), does_it); found != steps_.end()) {
      blobs_[found->tops[0]].ranked = true;
      outputs_.insert(found->tops[0]);
      return;
    }
    const int index = static_cast<int>(&loss - steps_.data());
    const LayerParameter& written = *loss.layer;
    std::string name = by_name_.contains("prob") ? written.bottom(0) + "_prob" : "prob";
    while (by_name_.contains(name)) name += "_";
    const int top = loss.tops.size() > 1 ? loss.tops[1] : add_blob({.name = name, .producer = index, .read = true});

    LayerParameter& layer = activations_[index];
    layer.set_name(blobs_[top].name);
    layer.add_bottom(written.bottom(0));
    layer.add_top(blobs_[top].name);
    if (loss.traits.activation == Activation::kSigmoid) {
      layer.set_type("Sigmoid");
    } else {
      layer.set_type("Softmax");
      if (loss.traits.class_axis != 1) layer.mutable_softmax_param()->set_axis(loss.traits.class_axis);
    }
    blobs_[top].ranked = true;
    outputs_.insert(top);
  }

  void add_loose_ends() {
    for (const Step& step : steps_) {
      if (step.traits.role != Role::kCompute || is_source_layer(*step.layer) || has_loss_weight(*step.layer)) continue;
      for (const int top : step.tops) {
        if (!blobs_[top].read && blobs_[top].from_data) outputs_.insert(top);
      }
    }
  }

  // A loss that is put together from plain layers begins where the labels come in.
  void add_inputs_of_composed_losses() {
    for (const Step& step : steps_) {
      if (!has_loss_weight(*step.layer) || step.bottoms.empty()) continue;
      int blob = step.bottoms[0];
      while (blobs_[blob].from_labels && blobs_[blob].from_data) {
        const std::vector<int>& bottoms = steps_[blobs_[blob].producer].bottoms;
        blob = *std::find_if(bottoms.begin(), bottoms.end(), [&](int bottom) { return blobs_[bottom].from_data; });
      }
      if (is_given(blob)) continue;
      blobs_[blob].fitted = true;
      outputs_.insert(blob);
    }
  }

  int find_wanted(const std::string& name) const {
    const auto found = by_name_.find(name);
    if (found == by_name_.end())
      throw UserError("the net has no blob '{}'", name).hint(did_you_mean(name, blob_names()));
    const Step& producer = steps_[blobs_[found->second].producer];
    if (producer.traits.role != Role::kCompute && !outputs_.contains(found->second)) {
      throw UserError("blob '{}' needs labels, and so is not computed at inference", name)
          .hint("'cortado test' and 'cortado extract_features' run the whole TEST net");
    }
    return found->second;
  }

  void keep_producers_of(std::set<int> needed) {
    std::vector<LayerParameter> kept;
    for (int index = static_cast<int>(steps_.size()) - 1; index >= 0; --index) {
      const Step& step = steps_[index];
      if (const auto activation = activations_.find(index); activation != activations_.end()) {
        needed.insert(step.bottoms[0]);
        kept.push_back(activation->second);
      } else if (std::any_of(step.tops.begin(), step.tops.end(), [&](int top) { return needed.contains(top); })) {
        needed.insert(step.bottoms.begin(), step.bottoms.end());
        kept.push_back(std::move(*step.layer));
      }
    }
    *net_.mutable_layer() = {kept.rbegin(), kept.rend()};
  }

  caffe::NetParameter& net_;
  std::vector<Step> steps_;
  std::vector<Wire> blobs_;
  std::map<std::string, int> by_name_;
  std::map<int, LayerParameter> activations_;  // by the loss that each replaces
  std::set<int> outputs_;
};

}  // namespace

InferenceOutputs keep_inference_layers(caffe::NetParameter& net, const std::vector<std::string>& wanted) {
  return Pruner(net).prune(wanted);
}

}  // namespace cortado
