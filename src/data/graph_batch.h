#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/source.h"
#include "formats/graphs/graph_files.h"

namespace cortado {

// The tensors of a Batch of G graphs, joined into one of N nodes, E edges and R relations. Edges are GraphEdge rows.
// N and E may include padding at the end: idle nodes, with no edges, no graph, zero features and the label -1; and rows
// of edges after the last start.
enum GraphFeed : uint8_t {
  kGraphOfNode,      // i32 [N]; -1 for an idle node
  kGraphStarts,      // i32 [G + 1]
  kTargetStarts,     // i32 [N + 1]
  kEdgesByTarget,    // i32 [E, 4], by target, then relation, then source
  kSourceStarts,     // i32 [N + 1]
  kEdgesBySource,    // i32 [E, 4], by source, then relation, then target
  kRelationStarts,   // i32 [R + 1]
  kEdgesByRelation,  // i32 [E, 4], by relation, then source, then target
  kFirstGraphTable,  // f32: the labels, [N] or [G] or [G, K], and then the features, [N, F], where the set has them
};

struct GraphSize {
  int64_t nodes = 0, edges = 0;
  bool holds(const GraphSize& other) const { return nodes >= other.nodes && edges >= other.edges; }
};

// A set of graphs whose edges are sorted once, so that joining any of them is little more than a copy.
class GraphJoiner {
 public:
  // With `reverse_edges`, each edge is added backwards under its relation plus the number of relations.
  GraphJoiner(GraphSet set, bool reverse_edges);

  const std::vector<int32_t>& chosen() const { return set_.chosen; }
  GraphSize size_of(std::span<const int32_t> graphs) const;
  std::vector<TensorSpec> specs(int64_t graphs, const GraphSize& capacity) const;
  // Writes every byte of a batch that has such specs.
  void join(std::span<const int32_t> graphs, Batch& batch) const;

 private:
  struct Order {
    std::vector<int32_t> starts;  // by node
    std::vector<GraphEdge> edges;
  };

  void join_edges(std::span<const int32_t> graphs, const Order& order, HostTensor& starts, HostTensor& edges) const;
  void join_rows(std::span<const int32_t> graphs, const NumberRows& rows, bool of_graphs, float padding,
                 HostTensor& joined) const;

  GraphSet set_;  // without its edges
  Order by_target_, by_source_;
};

}  // namespace cortado
