#pragma once

#include <span>

#include "backends/backend.h"
#include "kernels/attention.h"

namespace cortado {

kernels::AttentionOperands attention_operands(const Op& op, const BoundPlan& bound, std::span<std::byte> scratch);

// The blocks of a GPU's kernel that owns this many rows in each head.
inline int attention_blocks(const kernels::AttentionOperands& p, int rows) {
  return p.samples * p.heads * ((rows + kernels::kAttentionBlockRows - 1) / kernels::kAttentionBlockRows);
}

}  // namespace cortado
