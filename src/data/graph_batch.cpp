#include "data/graph_batch.h"

#include <algorithm>
#include <numeric>

#include "cortado/error.h"

namespace cortado {
namespace {

constexpr int64_t kMostEdges = Shape::kMaxCount / GraphEdge::kWords;

// A counting sort, which keeps the order of equal keys. `starts` has one entry more than there are keys.
void sort_edges(std::span<const GraphEdge> edges, int32_t GraphEdge::*key, std::span<int32_t> starts,
                std::span<GraphEdge> sorted) {
  std::fill(starts.begin(), starts.end(), 0);
  for (const GraphEdge& edge : edges) ++starts[edge.*key];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  for (auto edge = edges.rbegin(); edge != edges.rend(); ++edge) sorted[--starts[(*edge).*key]] = *edge;
}

void set_shares(std::vector<GraphEdge>& by_target) {
  for (auto begin = by_target.begin(); begin != by_target.end();) {
    const auto end = std::find_if(begin, by_target.end(), [&](const GraphEdge& edge) {
      return edge.target != begin->target || edge.relation != begin->relation;
    });
    const float share = 1 / static_cast<float>(end - begin);
    for (; begin != end; ++begin) begin->share = share;
  }
}

void check_edge_count(int64_t edges) {
  if (edges > kMostEdges) throw UserError("there are {} edges, and may be at most {}", edges, kMostEdges);
}

}  // namespace

GraphJoiner::GraphJoiner(GraphSet set, bool reverse_edges) : set_(std::move(set)) {
  std::vector<GraphEdge>& edges = by_source_.edges;
  edges.swap(set_.edges);
  const size_t given = edges.size();
  check_edge_count(std::ssize(edges) * (reverse_edges ? 2 : 1));
  if (reverse_edges) {
    edges.resize(2 * given);
    for (size_t i = 0; i < given; ++i) {
      edges[given + i] = {edges[i].target, edges[i].source, static_cast<int32_t>(edges[i].relation + set_.relations)};
    }
    set_.relations *= 2;
  }

  // The least significant key comes first. No trace of the file's order is left, so it cannot change a sum.
  std::vector<int32_t> relation_starts(set_.relations + 1);
  std::vector<GraphEdge> spare(edges.size());
  by_target_ = {std::vector<int32_t>(set_.nodes() + 1), std::vector<GraphEdge>(edges.size())};
  by_source_.starts.resize(set_.nodes() + 1);
  sort_edges(edges, &GraphEdge::source, by_source_.starts, spare);
  sort_edges(spare, &GraphEdge::relation, relation_starts, edges);
  sort_edges(edges, &GraphEdge::target, by_target_.starts, by_target_.edges);
  set_shares(by_target_.edges);
  sort_edges(by_target_.edges, &GraphEdge::relation, relation_starts, spare);
  sort_edges(spare, &GraphEdge::source, by_source_.starts, by_source_.edges);
}

GraphSize GraphJoiner::size_of(std::span<const int32_t> graphs) const {
  GraphSize size;
  for (const int32_t graph : graphs) {
    const int32_t begin = set_.graph_starts[graph], end = set_.graph_starts[graph + 1];
    size.nodes += end - begin;
    size.edges += by_target_.starts[end] - by_target_.starts[begin];
  }
  return size;
}

std::vector<TensorSpec> GraphJoiner::specs(int64_t graphs, const GraphSize& capacity) const {
  check_edge_count(capacity.edges);
  const auto starts = [](int64_t count) { return TensorSpec{{count + 1}, DType::kI32}; };
  const TensorSpec edges{{std::max<int64_t>(capacity.edges, 1), GraphEdge::kWords}, DType::kI32};
  std::vector<TensorSpec> specs(kFirstGraphTable, edges);
  specs[kGraphOfNode] = {{capacity.nodes}, DType::kI32};
  specs[kGraphStarts] = starts(graphs);
  specs[kTargetStarts] = specs[kSourceStarts] = starts(capacity.nodes);
  specs[kRelationStarts] = starts(set_.relations);
  if (set_.labels.width > 0) {
    const Shape rows{set_.labels_are_of_graphs ? graphs : capacity.nodes};
    specs.push_back({set_.labels.width == 1 ? rows : rows.append(set_.labels.width)});
  }
  if (set_.features.width > 0) specs.push_back({{capacity.nodes, set_.features.width}});
  return specs;
}

void GraphJoiner::join(std::span<const int32_t> graphs, Batch& batch) const {
  const std::span<int32_t> graph_of_node = batch[kGraphOfNode].as<int32_t>(),
                           starts = batch[kGraphStarts].as<int32_t>();
  starts[0] = 0;
  for (size_t i = 0; i < graphs.size(); ++i) {
    starts[i + 1] = starts[i] + set_.graph_starts[graphs[i] + 1] - set_.graph_starts[graphs[i]];
    std::fill(graph_of_node.begin() + starts[i], graph_of_node.begin() + starts[i + 1], static_cast<int32_t>(i));
  }
  std::fill(graph_of_node.begin() + starts.back(), graph_of_node.end(), -1);

  join_edges(graphs, by_target_, batch[kTargetStarts], batch[kEdgesByTarget]);
  join_edges(graphs, by_source_, batch[kSourceStarts], batch[kEdgesBySource]);
  const int32_t edges = batch[kSourceStarts].as<int32_t>().back();
  const std::span<GraphEdge> by_relation = batch[kEdgesByRelation].as<GraphEdge>();
  sort_edges(batch[kEdgesBySource].as<GraphEdge>().first(edges), &GraphEdge::relation,
             batch[kRelationStarts].as<int32_t>(), by_relation);
  std::fill(by_relation.begin() + edges, by_relation.end(), GraphEdge{});

  if (set_.labels.width > 0) join_rows(graphs, set_.labels, set_.labels_are_of_graphs, -1, batch[kFirstGraphTable]);
  if (set_.features.width > 0) join_rows(graphs, set_.features, false, 0, batch.back());
}

void GraphJoiner::join_edges(std::span<const int32_t> graphs, const Order& order, HostTensor& starts,
                             HostTensor& edges) const {
  const std::span<int32_t> joined_starts = starts.as<int32_t>();
  const std::span<GraphEdge> joined = edges.as<GraphEdge>();
  int32_t node_count = 0, edge_count = 0;
  for (const int32_t graph : graphs) {
    const int32_t begin = set_.graph_starts[graph], end = set_.graph_starts[graph + 1];
    const int32_t node_shift = node_count - begin, edge_shift = edge_count - order.starts[begin];
    for (int32_t node = begin; node < end; ++node) joined_starts[node_count++] = order.starts[node] + edge_shift;
    for (int32_t i = order.starts[begin]; i < order.starts[end]; ++i) {
      const GraphEdge& edge = order.edges[i];
      joined[edge_count++] = {edge.source + node_shift, edge.target + node_shift, edge.relation, edge.share};
    }
  }
  std::fill(joined_starts.begin() + node_count, joined_starts.end(), edge_count);
  std::fill(joined.begin() + edge_count, joined.end(), GraphEdge{});
}

void GraphJoiner::join_rows(std::span<const int32_t> graphs, const NumberRows& rows, bool of_graphs, float padding,
                            HostTensor& joined) const {
  const auto first_value = [&](int32_t graph) {
    return rows.values.begin() + (of_graphs ? graph : set_.graph_starts[graph]) * rows.width;
  };
  const std::span<float> values = joined.as<float>();
  auto next = values.begin();
  for (const int32_t graph : graphs) next = std::copy(first_value(graph), first_value(graph + 1), next);
  std::fill(next, values.end(), padding);
}

}  // namespace cortado
