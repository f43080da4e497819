// Graphs become inputs, and message passing a Gather and a ScatterElements that adds.

#include <algorithm>
#include <limits>

#include "data/graph_batch.h"
#include "formats/graphs/graph_edge.h"
#include "onnx/layer_export.h"
#include "proto/caffe.pb.h"

namespace cortado::onnx {
namespace {

enum Column : uint8_t { kSource, kRelation, kTarget, kColumns };

Tensor column(const Tensor& edges, Column which) { return gather(edges, 1, edges.graph->ints({which}, {})); }

// Row i of `rows` goes into row index[i] of `start`, by `reduction`.
Tensor scatter_rows(const Tensor& start, const Tensor& index, const Tensor& rows, const char* reduction = "add") {
  const Tensor shape = op("Shape", {rows});
  return op("ScatterElements", {start, op("Expand", {unsqueeze(index, {1}), shape}), rows}, {{"reduction", reduction}});
}

// For each element of `index`, a 1 goes into that row of a column of `size`.
Tensor count_each(const Tensor& index, const Tensor& size) {
  const Tensor zeros = filled(0, concat({size, size.graph->ints({1})}, 0));
  return scatter_rows(zeros, index, unsqueeze(filled(1, op("Shape", {index})), {1}));
}

class GraphInputs {
 public:
  explicit GraphInputs(const LayerExport& e) : e_(e), p_(e.options().graph_data_param()) {
    const Feeder& feeder = e.state().net.feeders()[e.layer().feeder];
    relations_ = (feeder.specs[kRelationStarts].shape[0] - 1) / (p_.reverse_edges() ? 2 : 1);
    if (!p_.edges().empty()) own_ = feeder.source->next();
  }

  void add() const {
    GraphBuilder& g = e_.graph();
    e_.state().edges[e_.layer().tops[0]] = edges();
    if (is_read(0)) {
      Port port = port_of(0);
      port.type = Type::kInt64;
      port.description = "the graph of each node, counted from 0";
      e_.set_top(own_.empty() ? g.input(port) : g.input(port, e_.top_shape(), Ints(e_.top_shape().count())));
      e_.set_top(cast(e_.state().blobs[e_.layer().tops[0]], Type::kFloat));
    }
    for (int top = 1; top < e_.num_tops(); ++top) {
      if (!is_read(top)) continue;
      if (own_.empty()) {
        e_.set_top(g.input(port_of(top)), top);
        continue;
      }
      const std::span<const float> values = own_[kFirstGraphTable + top - 1].as<float>();
      e_.set_top(g.input(port_of(top), e_.top_shape(top), std::vector(values.begin(), values.end())), top);
    }
  }

 private:
  // RelGraphConv needs only the edges of its graph.
  bool is_read(int top) const {
    const std::vector<NetLayer>& layers = e_.state().net.layers();
    return std::any_of(layers.begin(), layers.end(), [&](const NetLayer& layer) {
      return std::count(layer.bottoms.begin(), layer.bottoms.end(), e_.layer().tops[top]) >
             (top == 0 && layer.type == "RelGraphConv" ? 1 : 0);
    });
  }

  Port port_of(int top) const {
    const std::string& name = e_.options().top(top);
    return {name, e_.state().free_axes.axes(e_.top_dims(top), name)};
  }

  // As the file lists them, without those that reverse_edges adds.
  Ints own_edges() const {
    Ints rows;
    for (const GraphEdge& edge :
         own_[kEdgesByRelation].as<GraphEdge>().first(own_[kRelationStarts].as<int32_t>()[relations_])) {
      rows.insert(rows.end(), {edge.source, edge.relation, edge.target});
    }
    return rows;
  }

  Tensor edges() const {
    GraphBuilder& g = e_.graph();
    const Port port{e_.options().top(0) + "/edges",
                    {"edges", int64_t{kColumns}},
                    Type::kInt64,
                    "rows of source, relation and target"};
    const Ints own = own_.empty() ? Ints() : own_edges();
    Tensor given = own_.empty() ? g.input(port) : g.input(port, {std::ssize(own) / kColumns, kColumns}, own);
    if (!p_.reverse_edges()) return given;
    const Tensor reversed = gather(given, 1, g.ints({kTarget, kRelation, kSource}));
    return concat({given, reversed + g.ints({0, relations_, 0})}, 0);
  }

  const LayerExport& e_;
  const caffe::GraphDataParameter& p_;
  int64_t relations_ = 0;
  Batch own_;  // a net's one graph, which its inputs default to; empty for a set
};

// [R, B, in / B, out / B] as [R, in, out].
StoredBlob without_blocks(const StoredBlob& blocks) {
  const int64_t count = blocks.shape[1], height = blocks.shape[2], width = blocks.shape[3];
  StoredBlob full{.shape = {blocks.shape[0], count * height, count * width}};
  full.data.resize(full.shape.count());
  for (int64_t row = 0; row < blocks.shape.count(0, 3); ++row) {
    std::copy_n(&blocks.data[row * width], width, &full.data[(row * count + row / height % count) * width]);
  }
  return full;
}

class RelGraphConv {
 public:
  explicit RelGraphConv(const LayerExport& e)
      : e_(e),
        p_(e.options().rel_graph_conv_param()),
        edges_(e.state().edges.at(e.layer().bottoms[0])),
        source_(column(edges_, kSource)),
        relation_(column(edges_, kRelation)),
        nodes_(e.top_dims()[0]),
        node_count_(e.size_of(nodes_)),
        out_(p_.num_output()) {
    if (e.num_bottoms() == 2) x_ = e.reshape(e.bottom(1), e.bottom_dims(1), {nodes_, product(e.bottom_dims(1), 1)});
  }

  void add() const {
    int blob = p_.has_num_bases() ? 2 : 1;
    const int64_t relations = e_.blobs()[blob - 1].shape[0];
    const Tensor target = column(edges_, kTarget);
    Tensor messages = p_.has_num_bases() ? mix_bases() : look_up(relations);
    if (p_.normalize()) {
      const Tensor group = relation_ * node_count_ + target;
      messages = messages / gather(count_each(group, node_count_ * e_.graph().ints({relations})), 0, group);
    }
    Tensor y = scatter_rows(filled(0, e_.shape_of(e_.top_dims())), target, messages);
    if (p_.self_loop()) y = y + times(e_.param(blob++));
    e_.set_top(p_.bias_term() ? y + e_.param(blob) : y);
  }

 private:
  // One-hot features leave the weights as they are.
  Tensor times(const Tensor& weights) const { return x_ ? op("MatMul", {x_, weights}) : weights; }

  Tensor mix_bases() const {
    const Tensor of_edges = gather(times(e_.param(0)), 1, source_);  // [B, E, out]
    const Tensor shares = transpose(gather(e_.param(1), 0, relation_), {1, 0});
    return reduce("ReduceSum", of_edges * unsqueeze(shares, {2}), {0}, false);
  }

  // A row for each relation and node costs far less than a matrix for each edge.
  Tensor look_up(int64_t relations) const {
    StoredBlob& weights = e_.blobs()[0];
    if (p_.has_num_blocks() && !x_) weights = without_blocks(weights);
    Tensor products;
    if (weights.shape.rank() == 4) {
      const Tensor blocks = e_.reshape(x_, {}, {nodes_, weights.shape[1], weights.shape[2]});
      const Tensor by_block = transpose(blocks, {1, 0, 2});
      products = transpose(op("MatMul", {by_block, e_.param(0)}), {0, 2, 1, 3});
    } else {
      products = times(e_.param(0));
    }
    const Tensor rows = e_.reshape(products, {}, {nodes_ * relations, out_});
    return gather(rows, 0, relation_ * node_count_ + source_);
  }

  const LayerExport& e_;
  const caffe::RelGraphConvParameter& p_;
  Tensor edges_, source_, relation_;
  Dim nodes_;
  Tensor node_count_;
  int64_t out_;
  Tensor x_;
};

void graph_pooling(const LayerExport& e) {
  using Options = caffe::GraphPoolingParameter;
  const Options::PoolMethod method = e.options().graph_pooling_param().pool();
  GraphBuilder& g = e.graph();
  const Dim width = e.top_dims()[1];
  const Tensor x = e.reshape(e.bottom(1), e.bottom_dims(1), {e.bottom_dims(1)[0], width});
  const Tensor graph = cast(e.bottom(0), Type::kInt64);
  const Tensor graphs = cast(reduce("ReduceMax", e.bottom(0), {0}) + 1, Type::kInt64);
  const Tensor shape = concat({graphs, g.ints({width.size()})}, 0);
  if (method == Options::MAX) {
    return e.set_top(scatter_rows(filled(std::numeric_limits<float>::lowest(), shape), graph, x, "max"));
  }
  const Tensor sums = scatter_rows(filled(0, shape), graph, x);
  e.set_top(method == Options::MEAN ? sums / count_each(graph, graphs) : sums);
}

}  // namespace

Exporters graph_exporters() {
  return {{"GraphData", [](const LayerExport& e) { GraphInputs(e).add(); }},
          {"GraphPooling", graph_pooling},
          {"RelGraphConv", [](const LayerExport& e) { RelGraphConv(e).add(); }}};
}

}  // namespace cortado::onnx
