// An AttentionOp, as matrix products on a few queries of one head at a time, whose scores stay in the cache.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/attention_operands.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/parallel.h"
#include "backends/cpu/tasks.h"
#include "cortado/error.h"
#include "ir/attention_ops.h"
#include "kernels/host_math.h"

namespace cortado::cpu {
namespace {

Matrices transposed(Matrices x) {
  x.transposed = true;
  return x;
}

// `count` queries of one head, from `first` on.
class QueryBlock {
 public:
  QueryBlock(const kernels::AttentionOperands& p, int64_t matrix, int64_t first, int64_t count, float* scratch)
      : p_(p), matrix_(matrix), first_(first), count_(count), scores_{scratch, 0, p.keys} {}

  void forward() const {
    across(of_queries(p_.q, p_.pitch), of_keys(p_.k), scores_);
    for (int64_t row = 0; row < count_; ++row) {
      float* x = scores_.data + row * p_.keys;
      const int64_t visible = visible_keys(row);
      const float scale = p_.scale;
      const float most = scale * (scale > 0 ? *std::max_element(x, x + visible) : *std::min_element(x, x + visible));
      exponentiate(row, most);
      const float total = std::reduce(x, x + visible), inverse = 1 / total;
      for (int64_t key = 0; key < visible; ++key) x[key] *= inverse;
      log_total(row) = most + std::log(total);
    }
    Gemm{scores_, of_keys(p_.v), of_queries(p_.y, width()), 1, count_, p_.head_size, p_.keys}.run();
  }

  void backward() const {
    const Matrices q = of_queries(p_.q, p_.pitch), dy = of_queries(p_.dy, width());
    const Matrices d_scores{scores_.data + count_ * p_.keys, 0, p_.keys};
    across(q, of_keys(p_.k), scores_);
    across(dy, of_keys(p_.v), d_scores);
    for (int64_t row = 0; row < count_; ++row) {
      exponentiate(row, log_total(row));
      const float* x = scores_.data + row * p_.keys;
      float* dx = d_scores.data + row * p_.keys;
      const float level = std::transform_reduce(x, x + p_.keys, dx, 0.F), scale = p_.scale;
      for (int64_t key = 0; key < p_.keys; ++key) dx[key] = x[key] * (dx[key] - level) * scale;
    }
    const bool adds = first_ > 0;
    Gemm{d_scores, of_keys(p_.k), of_queries(p_.dq, p_.pitch), 1, count_, p_.head_size, p_.keys}.run();
    Gemm{transposed(d_scores), q, of_keys(p_.dk), 1, p_.keys, p_.head_size, count_, adds}.run();
    Gemm{transposed(scores_), dy, of_keys(p_.dv), 1, p_.keys, p_.head_size, count_, adds}.run();
  }

 private:
  int64_t width() const { return int64_t{p_.heads} * p_.head_size; }
  Matrices rows_of(void* tensor, int64_t pitch, int64_t tokens, int64_t first) const {
    const int64_t offset = (matrix_ / p_.heads * tokens + first) * pitch + matrix_ % p_.heads * p_.head_size;
    return {static_cast<float*>(tensor) + offset, 0, pitch};
  }
  Matrices of_queries(void* tensor, int64_t pitch) const { return rows_of(tensor, pitch, p_.queries, first_); }
  Matrices of_keys(void* tensor) const { return rows_of(tensor, p_.pitch, p_.keys, 0); }
  float& log_total(int64_t row) const { return p_.log_totals[matrix_ * p_.queries + first_ + row]; }
  int64_t visible_keys(int64_t row) const { return p_.causal ? std::min<int64_t>(first_ + row + 1, p_.keys) : p_.keys; }

  void across(const Matrices& queries, const Matrices& keys, const Matrices& products) const {
    Gemm{queries, transposed(keys), products, 1, count_, p_.keys, p_.head_size}.run();
  }
  void exponentiate(int64_t row, float offset) const {
    float* x = scores_.data + row * p_.keys;
    const int64_t visible = visible_keys(row);
    const float scale = p_.scale;
    for (int64_t key = 0; key < visible; ++key) x[key] = kernels::host_math::exp(x[key] * scale - offset);
    std::fill(x + visible, x + p_.keys, 0.F);
  }

  const kernels::AttentionOperands& p_;
  int64_t matrix_, first_, count_;
  Matrices scores_;
};

}  // namespace

Task prepare(const AttentionOp& attention, const Operands& operands) {
  CORTADO_ASSERT(operands.bound.dtype(operands.op.inputs[0]) == DType::kF32);
  const kernels::AttentionOperands p = attention_operands(operands.op, operands.bound, {});
  const AttentionSizes sizes(operands.op);
  const int64_t matrices = sizes.samples * sizes.heads, slots = std::min(matrices, AttentionSizes::kCpuSlots);
  const int64_t slot_floats = sizes.workspace_bytes(false) / 4 / slots;
  auto* scratch = reinterpret_cast<float*>(operands.scratch.data());
  const auto step = attention.gradient ? &QueryBlock::backward : &QueryBlock::forward;
  const auto run_slots = [=](int64_t begin, int64_t end) {
    for (int64_t matrix = matrices * begin / slots; matrix < matrices * end / slots; ++matrix) {
      for (int64_t first = 0; first < p.queries; first += AttentionSizes::kCpuQueries) {
        const int64_t count = std::min(p.queries - first, AttentionSizes::kCpuQueries);
        (QueryBlock(p, matrix, first, count, scratch + begin * slot_floats).*step)();
      }
    }
  };
  return {[=] { parallel_for(slots, sizes.flops() / 16, run_slots); }, "attention by oneDNN sgemm"};
}

}  // namespace cortado::cpu
