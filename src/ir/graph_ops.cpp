#include "ir/graph_ops.h"

#include <algorithm>
#include <cmath>

#include "cortado/error.h"
#include "ir/builder.h"

namespace cortado {
namespace {

using Kind = SegmentOp::Kind;
using Key = SegmentOp::Key;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

Value dense_floats(Value x) { return x.builder().dense(x, row_major(x.shape().rank()), DType::kF32); }

Value whole_lanes(Value x) {
  CORTADO_ASSERT(x.shape()[-1] % kSegmentLanes == 0);
  return dense_floats(x);
}

// A table [N, K, D] is read where it lies, even if K is outermost, as it is in a layer's weights.
Value table_operand(Value table) {
  const AxisOrder swapped = {1, 0, 2};
  return table.builder().view(table).is_dense(swapped) ? table.builder().dense(table, swapped, DType::kF32)
                                                       : dense_floats(table);
}

// The first axis of `shape` counts the runs.
Value emit(const SegmentOp& op, const std::vector<Value>& inputs, const Shape& shape) {
  const std::string identity = fmt::format("segment {} {} {} {} {}", static_cast<int>(op.kind),
                                           static_cast<int>(op.key), op.normalize, op.blocks, shape.to_string());
  return inputs[0].builder().emit(op, identity, inputs, {{shape, DType::kF32, row_major(shape.rank())}})[0];
}

Value emit(Kind kind, const SortedEdges& list, std::vector<Value> operands, const Shape& shape, int64_t blocks = 1) {
  operands.insert(operands.begin(), {list.starts, list.edges});
  return emit({kind, list.key, list.normalize, static_cast<int>(blocks)}, operands, shape);
}

Value pool_nodes(Kind kind, const GraphNodes& nodes, Value x) {
  CORTADO_ASSERT(x.shape().rank() == 2 && x.shape()[0] == nodes.graph_of_node.shape()[0]);
  return emit({kind, Key::kGraph}, {nodes.starts, nodes.graph_of_node, dense_floats(x)},
              {nodes.starts.shape()[0] - 1, x.shape()[1]});
}

}  // namespace

Value edge_mix(const SortedEdges& by_node, Value x, Value coefficients) {
  CORTADO_ASSERT(by_node.key != Key::kRelation && x.shape()[0] == by_node.segments());
  return emit(Kind::kMix, by_node, {whole_lanes(x), dense_floats(coefficients)},
              {by_node.segments(), coefficients.shape()[1], x.shape()[1]});
}

Value edge_mixed_look_up(const SortedEdges& by_target, Value table, Value coefficients) {
  const Shape& shape = table.shape();
  CORTADO_ASSERT(by_target.key == Key::kTarget && shape[1] == coefficients.shape()[1] && shape[2] % kSegmentLanes == 0);
  return emit(Kind::kMixedLookUp, by_target, {table_operand(table), dense_floats(coefficients)}, {shape[0], shape[2]});
}

// The kernel leaves the sum over columns to a reduction, so that its threads need not talk to each other. And it takes
// one band of sources at a time through all relations, so that their rows of the table stay in the cache.
Value edge_mix_gradient(const SortedEdges& by_relation, Value table, Value dy) {
  constexpr int64_t kEdgesInRun = 384, kNodesForEachRun = 16;
  const Shape& shape = table.shape();
  CORTADO_ASSERT(by_relation.key == Key::kRelation && shape[2] == dy.shape()[1]);
  const int64_t relations = by_relation.segments();
  const int64_t runs = std::min(by_relation.edges.shape()[0] / kEdgesInRun, shape[0] / kNodesForEachRun);
  const int64_t bands = std::max<int64_t>(runs / relations, 1);
  const Value products =
      emit(Kind::kMixGradient, by_relation, {table_operand(table), whole_lanes(dy)}, shape.with(0, bands * relations));
  const Value by_band = reshape(sum(products, {2}), {bands, relations, shape[1]});
  return reshape(bands > 1 ? sum(by_band, {0}) : by_band, {relations, shape[1]});
}

Value edge_transform(const SortedEdges& by_node, Value x, Value weights) {
  CORTADO_ASSERT(by_node.key != Key::kRelation && x.shape().sub(1, 3) == weights.shape().sub(1, 3));
  return emit(Kind::kTransform, by_node, {whole_lanes(x), whole_lanes(weights)}, x.shape().with(2, weights.shape()[3]),
              x.shape()[1]);
}

Value edge_transform_gradient(const SortedEdges& by_relation, Value x, Value dy) {
  CORTADO_ASSERT(by_relation.key == Key::kRelation && x.shape().sub(0, 2) == dy.shape().sub(0, 2));
  return emit(Kind::kTransformGradient, by_relation, {whole_lanes(x), whole_lanes(dy)},
              x.shape().with(0, by_relation.segments()).append(dy.shape()[2]), x.shape()[1]);
}

Value edge_look_up(const SortedEdges& by_target, Value weights) {
  const Shape& shape = weights.shape();
  const int64_t nodes = by_target.segments();
  CORTADO_ASSERT(by_target.key == Key::kTarget && shape[1] * shape[2] == nodes);
  const Value table = permute(reshape(weights, {shape[0], nodes, shape[3]}), {1, 0, 2});
  return emit(Kind::kLookUp, by_target, {table_operand(table)}, {nodes, shape[1], shape[3]}, shape[1]);
}

// Here a run is the edges of one relation from one source.
Value edge_look_up_gradient(const SortedEdges& by_source, Value dy, int64_t relations) {
  const int64_t nodes = by_source.segments(), blocks = dy.shape()[1], width = dy.shape()[2];
  CORTADO_ASSERT(by_source.key == Key::kSource && nodes % blocks == 0);
  return reshape(emit(Kind::kLookUpGradient, by_source, {dense_floats(dy)}, {relations * nodes, width}, blocks),
                 {relations, blocks, nodes / blocks, width});
}

Value sum_nodes(const GraphNodes& nodes, Value x) { return pool_nodes(Kind::kSumNodes, nodes, x); }

Value max_nodes(const GraphNodes& nodes, Value x) { return pool_nodes(Kind::kMaxNodes, nodes, x); }

SegmentChunks::SegmentChunks(const Op& op) {
  constexpr int64_t kShortest = 32;
  // Partial results of this size give a large card enough threads.
  constexpr int64_t kUsualPartialFloats = int64_t{1} << 21;
  const Shape& result = op.outputs[0].shape;
  const int64_t items = op.inputs[1].shape[0];
  row_width = result.count(1, result.rank());
  const int64_t most_chunks = std::max<int64_t>(std::max(kUsualPartialFloats, result.count() / 32) / row_width, 1);
  // A chunk's items are added one after another, and then so are a run's chunks, at about a 64th of the cost each.
  const auto balanced = static_cast<int64_t>(std::sqrt(static_cast<double>(items)) / 8);
  length = std::max({kShortest, balanced, divide_up(items, most_chunks)});
  count = divide_up(items, length);
}

}  // namespace cortado
