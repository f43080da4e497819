#include "backends/cuda/attention/attention.h"

#include "backends/attention_operands.h"
#include "backends/cuda/warp_products.h"
#include "cortado/error.h"
#include "ir/attention_ops.h"

namespace cortado::cuda {
namespace {

constexpr const char* kKernels =
#include "attention.inc"
    ;

}  // namespace

std::string attention_text(DType dtype, int head_size) {
  return fmt::format("typedef {} Element;\nconstexpr int kHead = {};\n", name_of(dtype), (head_size + 15) / 16 * 16) +
         warp_products_text(dtype) + kKernels;
}

Launch prepare_attention(Device& device, const Operands& operands) {
  const kernels::AttentionOperands p = attention_operands(operands.op, operands.bound, operands.scratch);
  const std::string text = attention_text(operands.dtype(), p.head_size);
  const auto launcher = [&](const char* name, int own_rows) {
    return [p, own_rows, kernel = device.compiler().get(text, name)](cudaStream_t stream) {
      kernel.launch(attention_blocks(p, own_rows), kernels::kAttentionThreads, &p, stream, false);
    };
  };
  const AttentionSizes sizes(operands.op);
  if (!sizes.gradient) return {launcher("forward", p.queries), "attention in tiles"};
  const auto both = [first = launcher("query_gradient", p.queries),
                     second = launcher("key_gradients", p.keys)](cudaStream_t stream) {
    first(stream);
    second(stream);
  };
  return {both, "attention in tiles, by queries and by keys", sizes.workspace_bytes(true)};
}

}  // namespace cortado::cuda
