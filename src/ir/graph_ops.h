#pragma once

#include <cstdint>

#include "ir/op.h"

// Message passing. Each function is one SegmentOp, in float32 and in a fixed order, and stores nothing for an edge.
// For an edge e, w(e) is its share if `normalize`, else 1; r(e) is its relation; and far(e) is its source in a list
// that is sorted by target, and its target in one that is sorted by source.
namespace cortado {

// Unless a function says otherwise, the last axis of its operands is a multiple of this.
constexpr int64_t kSegmentLanes = 4;

// A graph's edges in one order. Those of node or relation s are the rows from starts[s] up to starts[s + 1], and those
// of one node are sorted by relation. Rows after the last start are not read.
struct SortedEdges {
  Value starts;  // i32 [S + 1]
  Value edges;   // i32 [E, 4], as GraphEdge
  SegmentOp::Key key = SegmentOp::Key::kTarget;
  bool normalize = false;

  int64_t segments() const { return starts.shape()[0] - 1; }
};

// [N, B, D] from x [N, D] and coefficients [R, B], for any B:
//   result[i, b] = sum over the edges of i of w(e) coefficients[r(e), b] x[far(e)]
Value edge_mix(const SortedEdges& by_node, Value x, Value coefficients);
// [N, D] from table [N, B, D] and coefficients [R, B]:
//   result[i] = sum over the edges of i, and over b, of w(e) coefficients[r(e), b] table[source, b]
Value edge_mixed_look_up(const SortedEdges& by_target, Value table, Value coefficients);
// The gradient of those coefficients, [R, B], from dy [N, D].
Value edge_mix_gradient(const SortedEdges& by_relation, Value table, Value dy);

// [N, B, out] from x [N, B, in] and the diagonal blocks `weights` [R, B, in, out]:
//   result[i, b] = sum over the edges of i of w(e) x[far(e), b] weights[r(e), b]
Value edge_transform(const SortedEdges& by_node, Value x, Value weights);
// The gradient of those weights, from dy [N, B, out].
Value edge_transform_gradient(const SortedEdges& by_relation, Value x, Value dy);

// edge_transform of one-hot node ids: [N, B, D] from weights [R, B, N / B, D], for any D.
Value edge_look_up(const SortedEdges& by_target, Value weights);
// The gradient of those weights, from dy [N, B, D].
Value edge_look_up_gradient(const SortedEdges& by_source, Value dy, int64_t relations);

// The nodes of graph g are the rows from starts[g] up to starts[g + 1], and there is at least one.
struct GraphNodes {
  Value starts;         // i32 [G + 1]
  Value graph_of_node;  // i32 [N]; -1 after the last start
};

// [G, D] from x [N, D], for any D.
Value sum_nodes(const GraphNodes& nodes, Value x);
Value max_nodes(const GraphNodes& nodes, Value x);

// How a SegmentOp shares out long runs: its list is cut at every `length` items, and each chunk has room for one row
// of the result. It follows from the shapes alone, so every device adds in the same order.
struct SegmentChunks {
  explicit SegmentChunks(const Op& op);
  int64_t partial_bytes() const { return count * row_width * static_cast<int64_t>(sizeof(float)); }

  int64_t row_width = 0, length = 0, count = 0;
};

}  // namespace cortado
