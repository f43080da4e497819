#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {

void widen_products(Program& program) {
  std::vector<Op> widened;
  for (Op& op : program.ops) {
    const bool is_convolution = op.as<ConvolutionOp>() != nullptr;
    if ((!is_convolution && op.as<MatmulOp>() == nullptr) || !is_narrow(program.buffers[op.inputs[0].buffer].dtype)) {
      widened.push_back(std::move(op));
      continue;
    }
    const auto wide_twin = [&](const View& view) {
      const BufferId id = program.add_buffer({Storage::kTemporary, DType::kF32, view.shape.count(), "", op.layer});
      return dense_view(id, view.shape, (is_convolution ? channels_last : row_major)(view.shape.rank()));
    };
    for (View& input : op.inputs) {
      widened.push_back(copy_op(input, wide_twin(input), op));
      input = widened.back().outputs[0];
    }
    Op narrowing = copy_op(wide_twin(op.outputs[0]), op.outputs[0], op);
    op.outputs = narrowing.inputs;
    widened.push_back(std::move(op));
    widened.push_back(std::move(narrowing));
  }
  program.ops = std::move(widened);
}

}  // namespace cortado
