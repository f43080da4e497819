// Attention, as an operator or as importer/patterns.h finds it.

#include <cmath>
#include <limits>

#include "importer/call.h"
#include "importer/operations.h"

namespace cortado::importer {
namespace {

const Axes kSwapHeadsAndTime = {0, 2, 1, 3};

// N x T x (heads D), which is how the projection before it gave it.
int joined_heads(Draft& draft, const Term& x) {
  return draft.lay_out(transposed(draft, x, kSwapHeadsAndTime), {x.sample[0], x.sample[2], x.sample[1] * x.sample[3]});
}

// The blob of which these three are the thirds along the last axis, or else themselves.
std::vector<int> packed(Draft& draft, const std::vector<int>& blobs) {
  const Step& first = draft.step(blobs[0]);
  for (int i = 0; i < 3; ++i) {
    const Step& step = draft.step(blobs[i]);
    const caffe::StridedSliceParameter& p = step.layer.strided_slice_param();
    if (p.axis_size() != 1 || p.axis(0) != 2 || p.step_size() > 0 || step.bottoms != first.bottoms ||
        step.top != first.top || p.begin(0) != i * first.top[2]) {
      return blobs;
    }
  }
  return draft.step(first.bottoms[0]).top[2] == 3 * first.top[2] ? first.bottoms : blobs;
}

int mask_blob(Draft& draft, const Term& mask, int64_t rows) {
  if (mask.constant && (mask.sample[0] == 1 || !draft.by_sample())) return draft.add_parameter(*mask.constant);
  const Term held = draft.in_net(mask);
  const Term all = held.sample[0] == rows ? held : expanded(draft, held, held.shape().with(0, rows));
  return draft.lay_out(all, all.sample);
}

}  // namespace

Term attention(Draft& draft, const AttentionOperands& given) {
  std::vector<Term> terms = {given.q, given.k, given.v};
  if (given.mask) terms.push_back(*given.mask);
  const Operands operands = line_up(draft, terms);
  if (operands.batch.axis > 1) throw SamplesMeet();
  const Term &q = operands.terms[0], &k = operands.terms[1], &v = operands.terms[2];
  if (k.sample[0] != q.sample[0] || v.sample[0] != q.sample[0]) throw SamplesMeet();

  std::vector<int> bottoms = packed(draft, {joined_heads(draft, q), joined_heads(draft, k), joined_heads(draft, v)});
  if (given.mask) bottoms.push_back(mask_blob(draft, operands.terms[3], q.sample[0]));
  const int64_t heads = q.sample[1];
  Step& step = draft.add("Attention", bottoms, {q.sample[0], q.sample[2], heads * v.sample[3]});
  caffe::AttentionParameter& p = *step.layer.mutable_attention_param();
  p.set_heads(heads);
  constexpr double kRounding = 1e-6;
  if (!(std::abs(given.scale * std::sqrt(static_cast<double>(q.sample[3])) - 1) < kRounding)) {
    p.set_scale(static_cast<float>(given.scale));
  }
  if (given.causal) p.set_causal(true);

  Term y = result_of(step, {q.sample[0], q.sample[2], heads, v.sample[3]}, q);
  y.batch = operands.batch;
  if (y.batch.axis == 1) y.batch.axis = 2;
  return transposed(draft, y, kSwapHeadsAndTime);
}

namespace {

Term split_heads(Draft& draft, const Term& x, int64_t heads) {
  const Shape s = x.shape();
  if (s.rank() == 4) return x;
  if (s.rank() != 3 || heads < 1) throw UserError("its inputs need four axes, or three and a number of heads");
  return transposed(draft, reshaped(x, {s[0], s[1], heads, s[2] / heads}), kSwapHeadsAndTime);
}

// Each head of the keys or values serves several of the queries.
Term repeat_heads(Draft& draft, const Term& x, int64_t heads) {
  const Shape s = x.shape();
  if (s[1] == heads || s[1] == 0 || heads % s[1] != 0) return x;
  const Term repeated = expanded(draft, reshaped(x, {s[0], s[1], 1, s[2], s[3]}), {heads / s[1], 1, 1});
  return reshaped(repeated, s.with(1, heads));
}

void attention_operator(Call& call) {
  Draft& draft = call.draft();
  call.pass_over("softmax_precision");
  // It chooses the fourth output, which is refused if anything reads it.
  call.pass_over("qk_matmul_output_mode");
  if (call.number("softcap", 0) != 0) throw UserError("Cortado cannot import its attribute 'softcap'");
  AttentionOperands operands{.q = split_heads(draft, call.input(0), call.integer("q_num_heads", 0))};
  const Shape q = operands.q.shape();
  const int64_t pairs = call.integer("kv_num_heads", 0);
  operands.k = repeat_heads(draft, split_heads(draft, call.input(1), pairs), q[1]);
  operands.v = repeat_heads(draft, split_heads(draft, call.input(2), pairs), q[1]);
  const Shape k = operands.k.shape(), v = operands.v.shape(), scores = q.with(3, k[2]);
  if (k != q.with(2, k[2]) || v != k.with(3, v[3])) {
    throw UserError("its Q ({}), K ({}) and V ({}) do not fit together", q.to_string(), k.to_string(), v.to_string());
  }
  operands.scale = call.find<float>("scale").value_or(1 / std::sqrt(static_cast<float>(q[3])));
  operands.causal = call.flag("is_causal");
  if (call.has_input(3)) {
    Term mask = call.input(3);
    if (broadcast_shape(mask.shape(), scores) != scores || mask.shape()[-1] != k[2]) {
      throw UserError("its attn_mask ({}) does not fit its scores ({})", mask.shape().to_string(), scores.to_string());
    }
    if (mask.type == ElementType::kBool) {
      mask = selected(draft, mask, number_term(0), number_term(-std::numeric_limits<double>::infinity()));
    }
    if (mask.constant) mask.constant->learns = is_trained_addend(*mask.constant);
    operands.mask = mask;
  }
  const Term y = attention(draft, operands);
  if (call.input(0).rank() == 4) return call.set_output(y);
  call.set_output(reshaped(transposed(draft, y, kSwapHeadsAndTime), {q[0], q[2], q[1] * v[3]}));
}

const RegisterOperators kAttention = {{"Attention", 4, attention_operator}};

}  // namespace
}  // namespace cortado::importer
