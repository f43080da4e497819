#include "ir/attention_ops.h"

#include <algorithm>
#include <limits>

#include "cortado/error.h"

namespace cortado {
namespace {

// What the GPU's kernels take: rows of whole 16-byte vectors that fit into a warp's registers.
constexpr int64_t kHeadVector = 8, kLargestHead = 128;

// [N, T, H, D] as a batch of matrices, [N * H, T, D].
Value by_head(Value x) {
  const Shape& shape = x.shape();
  return reshape(permute(x, {0, 2, 1, 3}), {shape[0] * shape[2], shape[1], shape[3]});
}

Value by_token(Value x, int64_t samples) {
  const Shape& shape = x.shape();
  return permute(reshape(x, {samples, shape[0] / samples, shape[1], shape[2]}), {0, 2, 1, 3});
}

}  // namespace

AttentionHeads::AttentionHeads(std::vector<Value> operands, Value bias, float scale, bool causal)
    : operands_(std::move(operands)), bias_(bias), op_{scale, causal, operands_.size() == 1} {}

Value AttentionHeads::result() const {
  if (is_one_op()) return forward_op()[0];
  return by_token(matmul(probabilities(false), by_head(part(2))), part(0).shape()[0]);
}

AttentionHeads::Gradients AttentionHeads::gradients(Value dy) const {
  Builder& builder = dy.builder();
  if (is_one_op()) {
    const DType type = builder.target().activation_type();
    std::vector<Value> more_inputs = forward_op();
    more_inputs.push_back(builder.dense(dy, row_major(4), type));
    std::vector<Builder::OutputSpec> outputs;
    outputs.reserve(operands_.size());
    for (const Value x : operands_) outputs.push_back({x.shape(), type, row_major(x.shape().rank())});
    return {emit(true, more_inputs, outputs), {}};
  }

  // Transposed, the scores are no repeat of the forward pass's, which the Builder would keep.
  const Value p = probabilities(true), d_result = by_head(dy);
  const Value dp = matmul(by_head(part(2)), transpose(d_result));
  const Value d_scores = p * (dp - sum(p * dp, {1}));
  const int64_t samples = dy.shape()[0];
  Gradients all{
      {by_token(matmul(transpose(d_scores), by_head(part(1))) * op_.scale, samples),
       by_token(matmul(d_scores, by_head(part(0) * op_.scale)), samples), by_token(matmul(p, d_result), samples)},
      {}};
  if (bias_)
    all.bias =
        sum_to(transpose(reshape(d_scores, {samples, dy.shape()[2], p.shape()[1], p.shape()[2]})), bias_.shape());
  if (!op_.packed) return all;
  for (Value& each : all.operands) {
    each = reshape(builder.dense(each, row_major(4), builder.target().activation_type()),
                   dy.shape().sub(0, 2).append(dy.shape().count(2, 4)));
  }
  all.operands = {reshape(concat(all.operands, 2), operands_[0].shape())};
  return all;
}

Value AttentionHeads::part(int which) const {
  if (!op_.packed) return operands_[which];
  const Shape& shape = operands_[0].shape();
  return reshape(slice(operands_[0], 2, which, which + 1), {shape[0], shape[1], shape[3], shape[4]});
}

bool AttentionHeads::is_one_op() const {
  const Target& target = operands_[0].builder().target();
  const int64_t size = operands_[0].shape()[-1];
  if (!target.optimize || bias_ || operands_.back().shape()[-1] != size) return false;
  return !target.gpu || (is_narrow(target.activation_type()) && size % kHeadVector == 0 && size <= kLargestHead);
}

std::vector<Value> AttentionHeads::emit(bool gradient, const std::vector<Value>& more_inputs,
                                        const std::vector<Builder::OutputSpec>& outputs) const {
  Builder& builder = operands_[0].builder();
  std::vector<Value> inputs;
  inputs.reserve(operands_.size() + more_inputs.size());
  for (const Value x : operands_)
    inputs.push_back(builder.dense(x, row_major(x.shape().rank()), builder.target().activation_type()));
  inputs.insert(inputs.end(), more_inputs.begin(), more_inputs.end());
  AttentionOp op = op_;
  op.gradient = gradient;
  return builder.emit(op, fmt::format("attention {} {} {}", op.scale, op.causal, gradient), inputs, outputs);
}

std::vector<Value> AttentionHeads::forward_op() const {
  const Shape shape = part(0).shape();
  return emit(false, {},
              {{shape, operands_[0].builder().target().activation_type(), row_major(4)},
               {{shape[0], shape[2], shape[1]}, DType::kF32, row_major(3)}});
}

// [N * H, T, S], or [N * H, S, T].
Value AttentionHeads::probabilities(bool transposed) const {
  using Limits = std::numeric_limits<float>;
  const Value q = by_head(part(0) * op_.scale), k = by_head(part(1));
  const Value products = transposed ? matmul(k, transpose(q)) : matmul(q, transpose(k));
  const Shape& flat = products.shape();
  const Shape shape{part(0).shape()[0], part(0).shape()[2], flat[1], flat[2]};
  const int key_axis = transposed ? 2 : 3, query_axis = transposed ? 3 : 2;
  Value x = exact(reshape(products, shape));
  if (bias_) {
    const Value bias = along(exact(bias_), 4 - bias_.shape().rank(), 4);
    x = x + (transposed ? transpose(bias) : bias);
  }
  if (op_.causal) x = where(less_equal(iota(x, shape, key_axis), iota(x, shape, query_axis)), x, -Limits::infinity());
  const Value weights = exp(x - maximum(max(x, {key_axis}), Limits::lowest()));
  const Value p = weights * (1 / maximum(sum(weights, {key_axis}), Limits::min()));
  return reshape(p.builder().dense(p, row_major(4), p.builder().target().activation_type()), flat);
}

AttentionSizes::AttentionSizes(const Op& op) {
  const AttentionOp& attention = *op.as<AttentionOp>();
  const Shape& first = op.inputs[0].shape;
  samples = first[0];
  queries = first[1];
  keys = attention.packed ? queries : op.inputs[1].shape[1];
  heads = first[-2];
  head_size = first[-1];
  gradient = attention.gradient;
}

int64_t AttentionSizes::workspace_bytes(bool gpu) const {
  // A GPU's gradient keeps dy . y for each query.
  if (gpu) return gradient ? 4 * samples * heads * queries : 0;
  return 4 * std::min(samples * heads, kCpuSlots) * std::min(queries, kCpuQueries) * keys * (gradient ? 2 : 1);
}

int64_t AttentionSizes::flops() const { return (gradient ? 10 : 4) * samples * heads * queries * keys * head_size; }

}  // namespace cortado
