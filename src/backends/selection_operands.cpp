#include "backends/selection_operands.h"

#include "cortado/error.h"
#include "ir/selection_ops.h"

namespace cortado {

SelectionKernel selection_kernel(const Op& op, const BoundPlan& bound, std::span<std::byte> scratch) {
  CORTADO_ASSERT(std::ssize(scratch) >= selection_workspace_bytes(op));
  const auto floats = [&](int i) { return reinterpret_cast<const float*>(bound.address(op.inputs[i])); };
  const auto boxes = [&](int i) { return reinterpret_cast<const kernels::Corners*>(bound.address(op.inputs[i])); };
  const auto result = [&](int i) { return reinterpret_cast<float*>(bound.address(op.outputs[i])); };
  const auto length_of = [](const View& view) { return static_cast<int>(view.shape[view.shape.rank() - 1]); };
  const int length = length_of(op.inputs[0]), width = length_of(op.outputs[0]);
  const auto rows = static_cast<int>(op.outputs[0].shape.count() / width);
  auto* keys = reinterpret_cast<uint64_t*>(scratch.data());

  const SelectionOp& selection = *op.as<SelectionOp>();
  switch (selection.kind) {
    case SelectionOp::Kind::kTopK:
      return kernels::TopK{floats(0), result(0), result(1), keys, rows, length, width};
    case SelectionOp::Kind::kMarkBest:
      return kernels::MarkBest{floats(0), floats(1), result(0), rows, length};
    case SelectionOp::Kind::kSuppress: {
      const auto [threshold, eta, side_offset] = selection.suppression;
      auto* worst = reinterpret_cast<float*>(scratch.data());
      return kernels::Suppress{floats(0), boxes(1), result(0), worst, rows, length, width, threshold, eta, side_offset};
    }
    case SelectionOp::Kind::kNearest:
      return kernels::NearestBoxes{floats(0), boxes(1),  floats(2),
                                   boxes(3),  result(0), result(1),
                                   rows,      length,    selection.suppression.side_offset};
    default: {
      const int truths = length_of(op.inputs[2]);
      auto* listed = reinterpret_cast<int*>(keys + truths);
      const bool shares = op.inputs[0].shape[0] == 1;
      return kernels::MatchBoxes{boxes(0), boxes(1), floats(2), result(0), result(1), result(2),
                                 keys,     listed,   rows,      width,     truths,    shares};
    }
  }
}

}  // namespace cortado
