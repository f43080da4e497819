#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "backends/reference.h"
#include "ir/attention_ops.h"

namespace cortado::op_table {
namespace {

struct Sizes {
  int64_t samples = 1, queries = 1, keys = 1, heads = 1, head_size = 8;
  bool packed = false, causal = false;
  float scale = 0.25F;
};

// The result, and then the gradient of each operand.
std::vector<Reference> attend(const Sizes& s, const std::vector<Tensor>& operands, const Numbers& dy) {
  Sums y(std::ssize(dy));
  std::vector<Sums> gradients;
  gradients.reserve(operands.size());
  for (const Tensor& x : operands) gradients.emplace_back(x.shape().count());
  const int64_t width = s.heads * s.head_size;
  for (int64_t row = 0; row < s.samples * s.queries * s.heads; ++row) {
    const int64_t head = row % s.heads, query = row / s.heads % s.queries, sample = row / s.heads / s.queries;
    // Where a token of q, k or v starts.
    const auto start = [&](int64_t part, int64_t token) {
      const int64_t line = sample * (part == 0 ? s.queries : s.keys) + token;
      return (s.packed ? 3 * line + part : line) * width + head * s.head_size;
    };
    const auto given = [&](int part, int64_t token) {
      return &operands[s.packed ? 0 : part].numbers()[start(part, token)];
    };
    const double *q = given(0, query), *d = &dy[row * s.head_size];

    const int64_t visible = s.causal ? std::min(query + 1, s.keys) : s.keys;
    Numbers p(visible), dp(visible);
    double total = 0, level = 0;
    for (int64_t key = 0; key < visible; ++key) {
      total += p[key] = std::exp(s.scale * std::inner_product(q, q + s.head_size, given(1, key), 0.0));
      dp[key] = std::inner_product(d, d + s.head_size, given(2, key), 0.0);
    }
    for (int64_t key = 0; key < visible; ++key) level += (p[key] /= total) * dp[key];
    for (int64_t key = 0; key < visible; ++key) {
      const double *k = given(1, key), *v = given(2, key);
      const int64_t starts[] = {start(0, query), start(1, key), start(2, key)};
      const auto add = [&](int part, int64_t i, double term) {
        gradients[s.packed ? 0 : part].add(starts[part] + i, term);
      };
      for (int64_t i = 0; i < s.head_size; ++i) {
        y.add(row * s.head_size + i, p[key] * v[i]);
        add(0, i, p[key] * (dp[key] - level) * s.scale * k[i]);
        add(1, i, p[key] * (dp[key] - level) * s.scale * q[i]);
        add(2, i, p[key] * d[i]);
      }
    }
  }
  std::vector<Reference> all{std::move(y).finish()};
  for (Sums& each : gradients) all.push_back(std::move(each).finish());
  // The level comes from the rounded result, and is subtracted from a number of its own size.
  for (size_t i = 1; i < all.size(); ++i) {
    for (double& scale : all[i].scales) scale += std::abs(s.scale) * std::sqrt(static_cast<double>(s.head_size)) / 2;
  }
  return all;
}

Case both_ways(const std::string& why, const Sizes& s) {
  return {why, [=](Trial& t) {
            const Shape queries{s.samples, s.queries, s.heads, s.head_size}, keys = queries.with(1, s.keys);
            std::vector<Tensor> operands;
            std::vector<Value> values;
            for (const Shape& shape : s.packed ? std::vector<Shape>{{s.samples, s.queries, 3, s.heads, s.head_size}}
                                               : std::vector{queries, keys, keys}) {
              values.push_back(operands.emplace_back(t.matrix(shape)).value);
            }
            const Tensor dy = t.matrix(queries, between(-1, 1));
            const AttentionHeads heads(values, {}, s.scale, s.causal);
            std::vector<Value> results = heads.gradients(dy.value).operands;
            results.insert(results.begin(), heads.result());
            std::optional<std::vector<Reference>> all;
            for (size_t i = 0; i < results.size(); ++i) {
              const auto reference = [&] { return (all ? *all : all.emplace(attend(s, operands, dy.numbers())))[i]; };
              t.expect_output(i == 0 ? "y" : "gradient " + std::to_string(i - 1),
                              as_product(t, t.derive(results[i], {dy}, reference)));
            }
          }};
}

}  // namespace

// The sizes are samples, queries, keys, heads and the size of a head.
std::vector<Case> attention_cases() {
  return {both_ways("one token", {}),
          both_ways("packed, in several samples and heads", {2, 5, 5, 3, 24, true}),
          both_ways("more keys than a tile has", {1, 3, 133, 1, 16}),
          both_ways("more queries than a block has", {1, 131, 7, 1, 8}),
          both_ways("causal, across tiles", {1, 70, 70, 1, 8, true, true}),
          both_ways("causal, with keys that no query sees", {1, 4, 67, 1, 8, false, true}),
          both_ways("large heads, in short tiles", {1, 9, 35, 1, 72, false, false, 0.125F}),
          both_ways("a negative scale", {1, 6, 9, 2, 8, false, false, -0.5F})};
}

std::vector<Case> large_attention_cases() {
  return {both_ways("a ViT's", {2, 197, 197, 3, 64, true, false, 0.125F}),
          both_ways("the largest head, causal", {1, 150, 150, 2, 128, false, true, 0.0625F}),
          both_ways("more heads than the CPU takes at once", {5, 33, 40, 7, 32}),
          both_ways("heads that fill no vector", {2, 11, 13, 2, 5})};
}

}  // namespace cortado::op_table
