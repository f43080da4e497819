#include "ir/selection_ops.h"

#include <bit>

#include "cortado/error.h"
#include "ir/tape.h"

namespace cortado {
namespace {

using Kind = SelectionOp::Kind;

// Places are floats.
constexpr int64_t kLongestRow = 1 << 24;

void check_length(int64_t length) {
  if (length > kLongestRow) throw UserError("it would rank {} items, and can rank at most {}", length, kLongestRow);
}

std::vector<Value> emit(const SelectionOp& op, std::vector<Value> inputs, const std::vector<Shape>& shapes) {
  const Value peer = inputs[0];
  if (is_taping(peer)) {
    return taped_results(peer, {Call::kCustom, {inputs.begin(), inputs.end()}, {}, op_name({op})},
                         [&] { return emit(op, inputs, shapes); });
  }
  Builder& builder = peer.builder();
  for (Value& input : inputs) input = builder.dense(input, row_major(input.shape().rank()), DType::kF32);
  std::vector<Builder::OutputSpec> outputs;
  outputs.reserve(shapes.size());
  for (const Shape& shape : shapes) outputs.push_back({shape, DType::kF32, row_major(shape.rank())});
  const Suppression& s = op.suppression;
  const std::string identity =
      fmt::format("{} {} {} {} {}", op_name({op}), s.threshold, s.eta, s.side_offset, shapes[0].to_string());
  return builder.emit(op, identity, inputs, outputs);
}

int last_axis(Value x) { return x.shape().rank() - 1; }
int64_t length_of(const Shape& shape) { return shape[shape.rank() - 1]; }

}  // namespace

Ranked top_k(Value scores, int64_t k) {
  CORTADO_ASSERT(k >= 1 && k <= length_of(scores.shape()));
  check_length(length_of(scores.shape()));
  const Shape shape = scores.shape().with(last_axis(scores), k);
  const std::vector<Value> results = emit({Kind::kTopK}, {scores}, {shape, shape});
  return {results[0], results[1]};
}

Value mark_best(Value scores, Value counts) {
  return emit({Kind::kMarkBest}, {scores, broadcast(counts, scores.shape().with(last_axis(scores), 1))},
              {scores.shape()})[0];
}

Value suppress(Value boxes, Value valid, int64_t limit, const Suppression& options) {
  CORTADO_ASSERT(limit >= 1 && boxes.shape() == valid.shape().append(4));
  check_length(length_of(valid.shape()));
  return emit({Kind::kSuppress, options}, {valid, boxes}, {valid.shape().with(last_axis(valid), limit)})[0];
}

Matches match_boxes(Value candidates, Value truths, Value group_of_truth, int64_t groups) {
  const Shape& shape = candidates.shape();
  CORTADO_ASSERT(shape.rank() == 3 && (shape[0] == 1 || shape[0] == groups) && shape[2] == 4);
  CORTADO_ASSERT(group_of_truth.shape().rank() == 1 && truths.shape() == group_of_truth.shape().append(4));
  check_length(truths.shape()[0]);
  const Shape result{groups, shape[1]};
  const std::vector<Value> results =
      emit({Kind::kMatch}, {candidates, truths, group_of_truth}, {result, result, result});
  return {results[0], results[1], results[2]};
}

Ranked nearest_boxes(Value boxes, Value group_of_box, Value truths, Value group_of_truth, float side_offset) {
  CORTADO_ASSERT(group_of_box.shape().rank() == 1 && boxes.shape() == group_of_box.shape().append(4));
  CORTADO_ASSERT(group_of_truth.shape().rank() == 1 && truths.shape() == group_of_truth.shape().append(4));
  check_length(truths.shape()[0]);
  const Shape result = group_of_box.shape().append(1);
  const std::vector<Value> results = emit({Kind::kNearest, {.side_offset = side_offset}},
                                          {group_of_truth, truths, group_of_box, boxes}, {result, result});
  return {results[0], results[1]};
}

int64_t selection_workspace_bytes(const Op& op) {
  const Shape& result = op.outputs[0].shape;
  switch (op.as<SelectionOp>()->kind) {
    case Kind::kTopK: {
      const int64_t k = length_of(result), row_bytes = sizeof(uint64_t) * std::bit_ceil(static_cast<uint64_t>(k));
      return k > kLongestSortWithoutWorkspace ? result.count() / k * row_bytes : 0;
    }
    case Kind::kSuppress:
      return op.inputs[0].shape.count() * static_cast<int64_t>(sizeof(float));
    case Kind::kMatch:
      return op.inputs[2].shape.count() * static_cast<int64_t>(sizeof(uint64_t) + sizeof(int));
    default:
      return 0;
  }
}

}  // namespace cortado
