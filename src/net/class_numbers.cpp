#include "net/class_numbers.h"

#include <glog/logging.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "layers/record_layer.h"
#include "layers/sources.h"
#include "net/record_names.h"
#include "net/rules.h"

namespace cortado {
namespace {

using Names = std::vector<std::string>;

bool gives_labels(const LayerParameter& layer) { return is_source_layer(layer) && layer.top_size() > 1; }

Names names_of(const Layer& layer) {
  const auto* records = dynamic_cast<const RecordLayer*>(&layer);
  return records != nullptr ? records->class_names() : Names();
}

// The training source whose labels have the same name as those of `tested`, or the only one.
const LayerParameter* counterpart(const LayerParameter& tested, bool is_alone,
                                  const std::vector<const LayerParameter*>& trained) {
  for (const LayerParameter* layer : trained) {
    if (layer->top(1) == tested.top(1)) return layer;
  }
  return is_alone && trained.size() == 1 ? trained[0] : nullptr;
}

Names names_in_train_net(const LayerParameter& tested, bool is_alone, const Net& net) {
  std::vector<const LayerParameter*> sources;
  for (const NetLayer& layer : net.layers()) {
    if (gives_labels(*layer.definition)) sources.push_back(layer.definition.get());
  }
  const LayerParameter* found = counterpart(tested, is_alone, sources);
  for (const NetLayer& layer : net.layers()) {
    if (layer.definition.get() == found) return names_of(*layer.layer);
  }
  return {};
}

Names names_in_train_phase(const LayerParameter& tested, bool is_alone, const caffe::NetParameter& definition,
                           const caffe::NetState& training) {
  std::vector<const LayerParameter*> sources;
  for (const LayerParameter& layer : definition.layer()) {
    if (gives_labels(layer) && is_included(layer, training)) sources.push_back(&layer);
  }
  const LayerParameter* found = counterpart(tested, is_alone, sources);
  if (found == nullptr || found->image_data_param().source() == tested.image_data_param().source()) return {};
  try {
    return names_of(*make_layer(*found));
  } catch (const UserError&) {
    return {};  // testing must work where the training files are not at hand
  }
}

bool numbers_classes_itself(const NetLayer& layer) {
  const auto* numbering = dynamic_cast<const ClassNumbering*>(layer.layer.get());
  return numbering != nullptr && numbering->numbers_classes_itself();
}

// As when batches from two folders are joined.
void warn_of_two_numberings(const std::vector<NetLayer>& layers) {
  std::map<std::string, std::pair<size_t, const NetLayer*>> numbers;
  for (const NetLayer& layer : layers) {
    const Names names = numbers_classes_itself(layer) ? names_of(*layer.layer) : Names();
    for (size_t number = 0; number < names.size(); ++number) {
      const auto [first, source] = numbers.try_emplace(names[number], number, &layer).first->second;
      if (first == number) continue;
      LOG(WARNING) << fmt::format(
          "The class '{}' is number {} in layer '{}', but {} in layer '{}'. Give both the same class_names.",
          names[number], first, source->name, number, layer.name);
      return;
    }
  }
}

}  // namespace

void keep_class_numbers(const std::vector<NetLayer>& layers, const NetOptions& options,
                        const caffe::NetParameter& definition, caffe::NetState state) {
  state.set_phase(caffe::TRAIN);
  for (const NetLayer& layer : layers) {
    auto* numbering = dynamic_cast<ClassNumbering*>(layer.layer.get());
    if (numbering == nullptr || layer.training || !gives_labels(*layer.definition)) continue;
    const bool is_alone =
        std::ranges::count_if(layers, [](const NetLayer& each) { return gives_labels(*each.definition); }) == 1;
    if (is_alone && !options.class_names.empty()) {
      numbering->follow_numbering(options.class_names, "the model");
    } else {
      numbering->follow_numbering(options.weights_from != nullptr
                                      ? names_in_train_net(*layer.definition, is_alone, *options.weights_from)
                                      : names_in_train_phase(*layer.definition, is_alone, definition, state),
                                  "the training data");
    }
  }
}

void warn_of_shifted_class_numbers(const std::vector<NetLayer>& layers, const std::vector<Blob>& blobs) {
  warn_of_two_numberings(layers);
  for (const NetLayer& layer : layers) {
    if (layer.training || layer.bottoms.size() != 2 || !layer.layer->traits().labels) continue;
    const NetLayer& source = layers[blobs[layer.bottoms[1]].producer];
    const Shape& scores = blobs[layer.bottoms[0]].shape;
    if (!numbers_classes_itself(source) || scores.rank() < 2) continue;
    const int64_t count = std::ssize(names_of(*source.layer));
    if (count >= scores[1]) continue;
    LOG(WARNING) << fmt::format(
        "The labels of '{}' name {} classes, but layer '{}' has scores for {}. If training had more classes, these "
        "have other numbers now. List them all in image_data_param's class_names.",
        source.name, count, layer.name, scores[1]);
    return;
  }
}

std::string explain_shifted_classes(const Weights& weights, const Net& net) {
  if (weights.class_names.empty() || net.params().empty() || net.params().back().borrowed) return "";
  const std::string& head = net.layers()[net.params().back().layer].name;
  if (std::ranges::none_of(weights.layers, [&](const StoredLayer& layer) { return layer.name == head; })) return "";
  const Names names = class_names_of(net);
  const auto [trained, own] =
      std::mismatch(weights.class_names.begin(), weights.class_names.end(), names.begin(), names.end());
  if (trained == weights.class_names.end() || own == names.end()) return "";
  return fmt::format(
      "class {} is '{}', but in the net's data it is '{}'. To keep the numbers, list the classes in image_data_param's "
      "class_names; to learn new classes, rename layer '{}'",
      own - names.begin(), *trained, *own, head);
}

}  // namespace cortado
