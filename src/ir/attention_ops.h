#pragma once

#include <vector>

#include "ir/builder.h"

namespace cortado {

// y = softmax(scale * q k^T + bias) v for each sample and head. A query that may see no key gets zeros.
//
// It is an AttentionOp where a backend has one, and otherwise matrix products and Maps. Either way the gradient
// computes the scores again, so they are not kept between the passes.
class AttentionHeads {
 public:
  // The operands are q [N, T, H, D], k [N, S, H, D] and v [N, S, H, E], or all three as one, [N, T, 3, H, D]. The bias
  // is null, or broadcasts to [N, H, T, S].
  AttentionHeads(std::vector<Value> operands, Value bias, float scale, bool causal);

  Value result() const;  // [N, T, H, E]

  struct Gradients {
    std::vector<Value> operands;
    Value bias;
  };
  Gradients gradients(Value dy) const;

 private:
  Value part(int which) const;
  bool is_one_op() const;
  std::vector<Value> emit(bool gradient, const std::vector<Value>& more_inputs,
                          const std::vector<Builder::OutputSpec>& outputs) const;
  std::vector<Value> forward_op() const;
  Value probabilities(bool transposed) const;

  std::vector<Value> operands_;
  Value bias_;
  AttentionOp op_;
};

// The letters of an AttentionOp.
struct AttentionSizes {
  explicit AttentionSizes(const Op& op);

  // The CPU works on this many heads at once, and on this many queries of each.
  static constexpr int64_t kCpuSlots = 32, kCpuQueries = 128;
  int64_t workspace_bytes(bool gpu) const;
  int64_t flops() const;

  int64_t samples = 0, queries = 0, keys = 0, heads = 0, head_size = 0;
  bool gradient = false;
};

}  // namespace cortado
