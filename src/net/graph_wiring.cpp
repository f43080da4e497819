#include "net/graph_wiring.h"

#include <glog/logging.h>

#include <algorithm>
#include <set>

#include "base/input_file.h"
#include "formats/prototxt/source_map.h"
#include "layers/graph_layers.h"
#include "net/layer_shapes.h"
#include "net/rules.h"

namespace cortado {
namespace {

GraphData* as_graph_data(const NetLayer& layer) { return dynamic_cast<GraphData*>(layer.layer.get()); }
const GraphLayer* as_graph_layer(const NetLayer& layer) { return dynamic_cast<const GraphLayer*>(layer.layer.get()); }

int find_graph(const NetLayer& layer, const std::vector<NetLayer>& layers, const std::vector<Blob>& blobs) {
  constexpr const char* kRule = "its first bottom must be a graph: the first top of a GraphData layer";
  if (layer.bottoms.empty()) throw UserError("{}", kRule);
  const int producer = blobs[layer.bottoms[0]].producer;
  const GraphData* data = as_graph_data(layers[producer]);
  if (data == nullptr || layers[producer].tops[0] != layer.bottoms[0]) {
    throw UserError(where(*layer.definition, "bottom"), "{}, which '{}' is not", kRule, blobs[layer.bottoms[0]].name)
        .hint(layers[producer].type != layers[producer].definition->type() ? "--shape cannot stand in for a graph"
                                                                           : "");
  }
  if (as_graph_layer(layer)->tops_are_of_nodes() && layer.bottoms.size() == 1 && data->is_batched()) {
    throw UserError(
        "without features it has weights for each node, but a batch of graphs has other nodes at every step")
        .hint("add the GraphData layer's last top, the features, as a second bottom");
  }
  return producer;
}

// Whether rows with the label -1 change nothing.
bool ignores_unlabelled_rows(const LayerTraits& traits) {
  return traits.labels && traits.labels->ignored == -1 && traits.labels->ignored_rows_change_nothing;
}

// Follows the blobs that have a row for each node of one GraphData layer.
class NodeRows {
 public:
  NodeRows(std::vector<NetLayer>& layers, const std::vector<Blob>& blobs, int source)
      : layers_(layers), blobs_(blobs), source_(source) {
    const NetLayer& data = layers[source];
    for (size_t i = 0; i < data.tops.size(); ++i) {
      if (as_graph_data(data)->top_is_of_nodes(static_cast<int>(i))) of_nodes_.insert(data.tops[i]);
    }
  }

  // Allows idle nodes if no result would change. Otherwise it returns a layer whose results would.
  const NetLayer* try_to_pad() {
    std::set<int> read;
    std::vector<NetLayer*> readers;
    for (NetLayer& layer : layers_) {
      const auto count =
          std::count_if(layer.bottoms.begin(), layer.bottoms.end(), [&](int blob) { return of_nodes_.contains(blob); });
      if (count == 0) continue;
      const LayerTraits traits = layer.layer->traits();
      const bool discards = traits.role == LayerTraits::Role::kDiscard;
      if (count < std::ssize(layer.bottoms) && !discards) return &layer;
      // A row that is kept apart gets no gradient if it is idle, and so adds nothing to that of a parameter.
      const GraphLayer* on_graph = as_graph_layer(layer);
      if (on_graph != nullptr ? on_graph->tops_are_of_nodes() : traits.keeps_rows_apart) {
        of_nodes_.insert(layer.tops.begin(), layer.tops.end());
      } else if (on_graph == nullptr && !discards && !(reads_node_labels(layer) && ignores_unlabelled_rows(traits))) {
        return &layer;
      }
      read.insert(layer.bottoms.begin(), layer.bottoms.end());
      readers.push_back(&layer);
    }
    for (const int blob : of_nodes_) {
      if (!read.contains(blob) || blobs_[blob].loss_weight != 0) return &layers_[blobs_[blob].producer];
    }
    for (NetLayer* layer : readers) layer->padding_from = source_;
    as_graph_data(layers_[source_])->allow_idle_nodes();
    return nullptr;
  }

 private:
  bool reads_node_labels(const NetLayer& layer) const {
    const NetLayer& data = layers_[source_];
    return layer.bottoms.size() == 2 && data.definition->graph_data_param().has_labels() &&
           layer.bottoms[1] == data.tops[1];
  }

  std::vector<NetLayer>& layers_;
  const std::vector<Blob>& blobs_;
  int source_;
  std::set<int> of_nodes_;
};

// Those of the train net's only GraphData layer, or of its one with this layer's name.
GraphNames names_in_train_net(const NetLayer& layer, const Net& train) {
  std::vector<const NetLayer*> sources;
  for (const NetLayer& each : train.layers()) {
    if (as_graph_data(each) != nullptr) sources.push_back(&each);
  }
  for (const NetLayer* source : sources) {
    if (sources.size() == 1 || source->name == layer.name) return as_graph_data(*source)->names();
  }
  return {};
}

// For a test net that runs alone, from the layer that the same file has for training.
GraphNames names_in_train_phase(const NetLayer& layer, const caffe::NetParameter& definition,
                                const NetOptions& options) {
  caffe::NetState state = definition.state();
  state.set_phase(caffe::TRAIN);
  if (options.level) state.set_level(*options.level);
  for (const std::string& stage : options.stages) state.add_stage(stage);
  std::vector<const LayerParameter*> sources;
  for (const LayerParameter& each : definition.layer()) {
    if (each.has_graph_data_param() && is_included(each, state)) sources.push_back(&each);
  }
  for (const LayerParameter* source : sources) {
    const auto &trained = source->graph_data_param(), &own = layer.definition->graph_data_param();
    if (sources.size() > 1 && source->name() != layer.name) continue;
    if (trained.labels() == own.labels() && trained.edges() == own.edges()) break;
    // Testing must work where the training files are not at hand.
    const auto is_missing = [](const std::string& path) { return !path.empty() && !path_exists(path); };
    if (is_missing(trained.labels()) || is_missing(trained.edges()) || is_missing(trained.features())) break;
    GraphData data(*source);
    data.read_files({});
    return data.names();
  }
  return {};
}

}  // namespace

void warn_of_unknown_class_numbers(const std::vector<NetLayer>& layers, const std::vector<Blob>& blobs) {
  for (const NetLayer& layer : layers) {
    if (layer.training || layer.bottoms.size() != 2 || !layer.layer->traits().labels) continue;
    const NetLayer& source = layers[blobs[layer.bottoms[1]].producer];
    const GraphData* data = as_graph_data(source);
    const Shape& scores = blobs[layer.bottoms[0]].shape;
    if (data == nullptr || data->has_trained_classes() || data->names().classes.empty() || scores.rank() < 2) continue;
    if (std::ssize(data->names().classes) >= scores[1]) continue;
    LOG(WARNING) << fmt::format(
        "The labels of '{}' name {} classes, but layer '{}' has scores for {}. If training had more classes, these "
        "have other numbers now. Add the TRAIN-phase GraphData layer to this file, or give the classes as numbers.",
        source.name, data->names().classes.size(), layer.name, scores[1]);
    return;
  }
}

void connect_graphs(std::vector<NetLayer>& layers, const std::vector<Blob>& blobs, const NetOptions& options,
                    const caffe::NetParameter& definition) {
  for (NetLayer& layer : layers) {
    if (as_graph_layer(layer) == nullptr) continue;
    in_layer(layer, [&] { layer.graph_from = find_graph(layer, layers, blobs); });
  }
  for (int index = 0; index < std::ssize(layers); ++index) {
    const NetLayer& layer = layers[index];
    GraphData* data = as_graph_data(layer);
    if (data == nullptr) continue;
    in_layer(layer, [&] {
      GraphNames trained;
      if (options.weights_from != nullptr) {
        trained = names_in_train_net(layer, *options.weights_from);
      } else if (!layer.training) {
        trained = names_in_train_phase(layer, definition, options);
      }
      data->read_files(trained);
    });
    if (!options.pad_graphs || !data->is_batched()) continue;
    const NetLayer* obstacle = NodeRows(layers, blobs, index).try_to_pad();
    if (obstacle != nullptr && options.log) {
      LOG(WARNING) << fmt::format(
          "The batches of '{}' cannot be padded, because the results of layer '{}' would change. "
          "So each new number of nodes is compiled anew, which is slow.",
          layer.name, obstacle->name);
    }
  }
}

}  // namespace cortado
