#include "backends/segment_operands.h"

#include "cortado/error.h"
#include "ir/graph_ops.h"

namespace cortado {
namespace {

using Kind = SegmentOp::Kind;
using Key = SegmentOp::Key;

int size(const View& view, int axis) { return static_cast<int>(view.shape[axis]); }

int key_word(Key key) {
  if (key == Key::kGraph) return 0;
  const size_t offset = key == Key::kSource   ? offsetof(GraphEdge, source)
                        : key == Key::kTarget ? offsetof(GraphEdge, target)
                                              : offsetof(GraphEdge, relation);
  return static_cast<int>(offset / sizeof(int32_t));
}

// A result with more rows than there are starts splits a source's edges by relation, or a relation's by source.
int band_of(const SegmentOp& segment, const Op& op) {
  const int bands = size(op.outputs[0], 0) / (size(op.inputs[0], 0) - 1);
  if (bands == 1) return 0;
  return segment.key == Key::kRelation ? kernels::divide_up(size(op.inputs[2], 0), bands) : 1;
}

int depth_of(const SegmentOp& segment, const Op& op) {
  switch (segment.kind) {
    case Kind::kMix:
      return size(op.outputs[0], 1);
    case Kind::kMixGradient:
    case Kind::kMixedLookUp:
      return size(op.inputs[2], 1);
    case Kind::kLookUp:
    case Kind::kLookUpGradient:
      return size(op.inputs[2], 0) / segment.blocks;
    default:
      return size(op.inputs[2], -1);
  }
}

}  // namespace

kernels::SegmentOperands segment_operands(const Op& op, const BoundPlan& bound, std::span<std::byte> scratch) {
  const SegmentOp& segment = *op.as<SegmentOp>();
  const SegmentChunks chunks(op);
  const View &starts = op.inputs[0], &list = op.inputs[1], &first = op.inputs[2], &result = op.outputs[0];
  CORTADO_ASSERT(bound.dtype(starts) == DType::kI32 && bound.dtype(list) == DType::kI32);
  CORTADO_ASSERT(std::ssize(scratch) >= chunks.partial_bytes());
  const auto floats = [&](const View& view) {
    CORTADO_ASSERT(bound.dtype(view) == DType::kF32);
    return reinterpret_cast<float*>(bound.address(view));
  };
  return {.segments = {.starts = reinterpret_cast<const int32_t*>(bound.address(starts)),
                       .list = reinterpret_cast<const int32_t*>(bound.address(list)),
                       .starts_count = size(starts, 0) - 1,
                       .item_words = segment.key == Key::kGraph ? 1 : GraphEdge::kWords,
                       .key_word = key_word(segment.key),
                       .minor_word = key_word(segment.key == Key::kRelation ? Key::kSource : Key::kRelation),
                       .band = band_of(segment, op),
                       .count = size(result, 0),
                       .row_width = static_cast<int>(chunks.row_width),
                       .chunk_length = static_cast<int>(chunks.length),
                       .chunks = static_cast<int>(chunks.count),
                       .result = floats(result),
                       .partials = reinterpret_cast<float*>(scratch.data())},
          .op = segment,
          .first = floats(first),
          .second = op.inputs.size() > 3 ? floats(op.inputs[3]) : nullptr,
          .width = size(result, -1),
          .depth = depth_of(segment, op),
          .node_stride = static_cast<int>(first.strides[0]),
          .slot_stride = static_cast<int>(first.strides[1])};
}

}  // namespace cortado
