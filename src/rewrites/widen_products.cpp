#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {

void widen_products(Program& program) {
  std::vector<Op> widened;
  for (Op& op : program.ops) {
    const bool is_convolution = op.as<ConvolutionOp>() != nullptr;
    const auto is_wide = [&](const View& view) { return !is_narrow(program.buffers[view.buffer].dtype); };
    const bool is_product = is_convolution || op.as<MatmulOp>() != nullptr || op.as<AttentionOp>() != nullptr;
    if (!is_product || is_wide(op.inputs[0])) {
      widened.push_back(std::move(op));
      continue;
    }
    const auto wide_twin = [&](const View& view) {
      const BufferId id = program.add_buffer({Storage::kTemporary, DType::kF32, view.shape.count(), "", op.layer});
      return dense_view(id, view.shape, (is_convolution ? channels_last : row_major)(view.shape.rank()));
    };
    for (View& input : op.inputs) {
      if (is_wide(input)) continue;
      widened.push_back(copy_op(input, wide_twin(input), op));
      input = widened.back().outputs[0];
    }
    std::vector<Op> narrowings;
    for (View& output : op.outputs) {
      if (!is_wide(output)) output = narrowings.emplace_back(copy_op(wide_twin(output), output, op)).inputs[0];
    }
    widened.push_back(std::move(op));
    widened.insert(widened.end(), narrowings.begin(), narrowings.end());
  }
  program.ops = std::move(widened);
}

}  // namespace cortado
