#pragma once

#include <string>
#include <vector>

#include "formats/graphs/graph_files.h"
#include "layers/builtin.h"

// What the Net must know of the layers that work on graphs.
namespace cortado {

// Its first top stands for the graph, and holds each node's graph in the batch, or -1 for an idle node. The edges go
// to each GraphLayer that has this top as its first bottom, as the feeds that data/graph_batch.h lists.
class GraphData final : public DataLayer {
 public:
  explicit GraphData(const LayerParameter& layer);

  bool is_batched() const { return options().has_batch_size() && !options().source().empty(); }
  // These come before open(), and this one first. Names keep the numbers that they have in `trained`, if it has any.
  void read_files(const GraphNames& trained);
  void allow_idle_nodes() { pad_nodes_ = true; }
  // Whether a top has a row for each node, and not for each graph.
  bool top_is_of_nodes(int top) const;
  const GraphNames& names() const { return names_; }
  bool has_trained_classes() const { return has_trained_classes_; }
  int64_t graph_count() const { return graph_count_; }  // after open()

  std::unique_ptr<Source> open(const SourceOptions& source_options) override;
  void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const override;
  void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const override;

 private:
  const caffe::GraphDataParameter& options() const { return layer_.graph_data_param(); }

  LayerParameter layer_;
  GraphSet graphs_;  // until open()
  int64_t graph_count_ = 0;
  bool pad_nodes_ = false, has_trained_classes_ = false;
  GraphNames names_;
};

// A layer whose feeds are those of the GraphData layer that made its first bottom.
class GraphLayer : public FedLayer {
 public:
  // Whether its tops have a row for each node, and not for each graph.
  virtual bool tops_are_of_nodes() const = 0;

 protected:
  // Refuses a second bottom that has not one row for each node.
  static int64_t features_per_node(const Shapes& s) {
    const Shape& shape = s.bottom(1);
    if (shape.rank() == 0 || shape[0] != s.bottom(0)[0]) {
      throw UserError("the features are {}, but need a row for each of the graph's {} nodes", shape.to_string(),
                      s.bottom(0)[0]);
    }
    return shape.count(1, shape.rank());
  }
  static Value node_rows(Value x) { return reshape(x, {x.shape()[0], x.shape().count(1, x.shape().rank())}); }
};

}  // namespace cortado
