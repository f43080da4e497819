#include "data/graph_batch.h"
#include "ir/graph_ops.h"
#include "layers/graph_layers.h"

namespace cortado {
namespace {

// One row for each graph, from those of its nodes.
class GraphPooling final : public GraphLayer {
 public:
  explicit GraphPooling(const LayerParameter& layer) : method_(layer.graph_pooling_param().pool()) {}

  bool tops_are_of_nodes() const override { return false; }

  void infer_from_feeds(Shapes& s, const std::vector<TensorSpec>& feeds) const override {
    s.expect_bottoms(2, 2);
    s.expect_tops(1, 1);
    s.set_top(0, {feeds[kGraphStarts].shape[0] - 1, features_per_node(s)});
  }

  void forward_from_feeds(Forward& f, const std::vector<Value>& feeds) const override {
    const GraphNodes nodes{feeds[kGraphStarts], f.bottom(0)};
    const Value x = features(f);
    f.save("starts", nodes.starts);
    if (method_ == Options::MAX) return f.set_top(0, max_nodes(nodes, x));
    f.set_top(0, method_ == Options::MEAN ? sum_nodes(nodes, x) / sizes(nodes) : sum_nodes(nodes, x));
  }

  void backward(Backward& b) const override {
    const GraphNodes nodes{b.saved("starts"), b.bottom(0)};
    const Value graph = node_rows(nodes.graph_of_node);
    Value dy = b.top_grad(0), takes_part = greater_equal(graph, 0);
    if (method_ == Options::MEAN) dy = dy / sizes(nodes);
    if (method_ == Options::MAX) {
      // Ties share the gradient, so that the order of the nodes does not matter.
      takes_part = takes_part * equal(features(b), gather(b.top(0), 0, graph));
      dy = dy / sum_nodes(nodes, takes_part);
    }
    b.add_bottom_grad(1, where(takes_part, gather(dy, 0, graph), 0));
  }

 private:
  using Options = caffe::GraphPoolingParameter;

  Value features(const Pass& pass) const {
    return node_rows(method_ == Options::MAX ? exact(pass.bottom(1)) : pass.bottom(1));
  }

  // [G, 1]
  static Value sizes(const GraphNodes& nodes) {
    constexpr int64_t kExactInFloat = int64_t{1} << 24;
    const int64_t graphs = nodes.starts.shape()[0] - 1, count = nodes.graph_of_node.shape()[0];
    if (count > kExactInFloat) return sum_nodes(nodes, constant(nodes.starts, 1, {count, 1}));
    return node_rows(slice(nodes.starts, 0, 1, graphs + 1) - slice(nodes.starts, 0, 0, graphs));
  }

  Options::PoolMethod method_;
};
CORTADO_REGISTER_LAYER(GraphPooling);

}  // namespace
}  // namespace cortado
