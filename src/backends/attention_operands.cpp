#include "backends/attention_operands.h"

#include "ir/attention_ops.h"

namespace cortado {

kernels::AttentionOperands attention_operands(const Op& op, const BoundPlan& bound, std::span<std::byte> scratch) {
  const AttentionOp& attention = *op.as<AttentionOp>();
  const AttentionSizes sizes(op);
  const int64_t width = sizes.heads * sizes.head_size;
  const auto part = [&](const std::vector<View>& views, int which) {
    if (!attention.packed) return bound.address(views[which]);
    return bound.address(views[0]) + which * width * size_of(bound.dtype(views[0]));
  };
  const std::span<const View> results = attention.gradient ? std::span(op.inputs).last(3) : std::span(op.outputs);
  kernels::AttentionOperands p = {.q = part(op.inputs, 0),
                                  .k = part(op.inputs, 1),
                                  .v = part(op.inputs, 2),
                                  .y = bound.address(results[0]),
                                  .log_totals = reinterpret_cast<float*>(bound.address(results[1])),
                                  .samples = static_cast<int>(sizes.samples),
                                  .queries = static_cast<int>(sizes.queries),
                                  .keys = static_cast<int>(sizes.keys),
                                  .heads = static_cast<int>(sizes.heads),
                                  .head_size = static_cast<int>(sizes.head_size),
                                  .pitch = static_cast<int>(attention.packed ? 3 * width : width),
                                  .scale = attention.scale,
                                  .causal = attention.causal};
  if (!attention.gradient) return p;
  p.dq = part(op.outputs, 0);
  p.dk = part(op.outputs, 1);
  p.dv = part(op.outputs, 2);
  p.dy = bound.address(results[2]);
  p.levels = reinterpret_cast<float*>(scratch.data());
  return p;
}

}  // namespace cortado
