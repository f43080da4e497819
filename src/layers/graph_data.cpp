#include "data/graph_batch.h"
#include "data/graph_source.h"
#include "formats/prototxt/source_map.h"
#include "layers/graph_layers.h"

namespace cortado {
namespace {

void check_options(const LayerParameter& layer) {
  const caffe::GraphDataParameter& p = layer.graph_data_param();
  if (layer.has_transform_param())
    throw UserError(where(layer, "transform_param"), "GraphData takes no transform_param");
  if (p.edges().empty() == p.source().empty()) {
    throw UserError(where(layer, "graph_data_param"), "graph_data_param needs either edges or source")
        .hint("`edges` is the file of one graph, and `source` the folder of a set of graphs");
  }
  const auto refuse_if = [&](bool wrong, const std::string& field, const char* why) {
    if (wrong) throw UserError(where(layer, "graph_data_param." + field), "{} {}", field, why);
  };
  constexpr const char* kForSets = "is for a set of graphs (`source`), but `edges` is one graph";
  refuse_if(p.source().empty() && p.batch_size() > 1, "batch_size", kForSets);
  refuse_if(p.source().empty() && p.has_subset(), "subset", kForSets);
  refuse_if(!p.source().empty() && p.has_num_nodes(), "num_nodes", "is for one graph; a set's files list its nodes");
  refuse_if(p.has_batch_size() && (p.batch_size() == 0 || p.batch_size() > 1 << 24), "batch_size",
            "must be from 1 to 16777216");
  refuse_if(p.shuffle() && (p.source().empty() || !p.has_batch_size()), "shuffle", "needs a source and a batch_size");
  refuse_if(p.has_num_nodes() && p.num_nodes() == 0, "num_nodes", "must be at least 1");
  refuse_if(p.has_num_relations() && p.num_relations() == 0, "num_relations", "must be at least 1");
}

}  // namespace

GraphData::GraphData(const LayerParameter& layer) : layer_(layer) {}

void GraphData::read_files(const GraphNames& trained) {
  check_options(layer_);
  const caffe::GraphDataParameter& p = options();
  graphs_ = read_graphs(
      {p.edges(), p.source(), p.labels(), p.features(), p.subset(), p.num_nodes(), p.num_relations(), trained});
  names_ = graphs_.names;
  has_trained_classes_ = !trained.classes.empty();

  // Labels and features that come from a named file must have a top, so that one is not mistaken for the other.
  const bool has_labels = graphs_.labels.width > 0, has_features = graphs_.features.width > 0;
  const int most = 1 + (has_labels ? 1 : 0) + (has_features ? 1 : 0);
  const int least = !p.features().empty() ? most : !p.labels().empty() ? 2 : 1;
  if (layer_.top_size() < least || layer_.top_size() > most) {
    throw UserError("it has {} top{}, but gives {}: the graph{}{}", layer_.top_size(),
                    layer_.top_size() == 1 ? "" : "s", most, has_labels ? ", then the labels" : "",
                    has_features ? ", then the features" : "");
  }
}

bool GraphData::top_is_of_nodes(int top) const {
  return top != 1 || graphs_.labels.width == 0 || !graphs_.labels_are_of_graphs;
}

std::unique_ptr<Source> GraphData::open(const SourceOptions& source_options) {
  const caffe::GraphDataParameter& p = options();
  graph_count_ = std::ssize(graphs_.chosen);
  return open_graph_source(std::move(graphs_),
                           {.reverse_edges = p.reverse_edges(),
                            .batch_size = is_batched() ? static_cast<int>(p.batch_size()) : 0,
                            .shuffle = p.shuffle(),
                            .pad_nodes = pad_nodes_},
                           source_options);
}

void GraphData::infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const {
  s.expect_bottoms(0, 0);
  s.set_top(0, feeds[kGraphOfNode].shape);
  for (int i = 1; i < s.num_tops(); ++i) s.set_top(i, feeds[kFirstGraphTable + i - 1].shape);
}

void GraphData::forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const {
  f.set_top(0, feeds[kGraphOfNode]);
  for (int i = 1; i < f.num_tops(); ++i) f.set_top(i, feeds[kFirstGraphTable + i - 1]);
}

CORTADO_REGISTER_LAYER(GraphData);

}  // namespace cortado
