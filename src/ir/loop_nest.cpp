#include "ir/loop_nest.h"

#include <algorithm>

namespace cortado {
namespace {

// The order of the largest operand among those whose innermost axis most bytes agree on.
AxisOrder walking_order(const Program& program, const Op& op, const std::vector<const View*>& operands) {
  const int rank = op.as<MapOp>()->domain.rank();
  const AxisOrder fallback = rank >= 4 ? channels_last(rank) : row_major(rank);
  const auto innermost = [&](const View& view) {
    const AxisOrder order = view.order(fallback);
    const auto axis = std::find_if(order.rbegin(), order.rend(), [&](int a) { return view.strides[a] != 0; });
    return axis == order.rend() ? rank : *axis;
  };

  std::vector<int64_t> votes(rank + 1);
  for (size_t i = 0; i < operands.size(); ++i) {
    // A scattered write costs more than a scattered read.
    votes[innermost(*operands[i])] += program.bytes_of(*operands[i]) * (i < op.inputs.size() ? 1 : 3);
  }
  const auto merit = [&](const View* view) {
    return std::pair(view->is_index() ? 0 : view->footprint(), votes[innermost(*view)]);
  };
  return (*std::max_element(operands.begin(), operands.end(), [&](auto a, auto b) { return merit(a) < merit(b); }))
      ->order(fallback);
}

bool continues(const Loop& outer, const Loop& inner) {
  for (size_t i = 0; i < outer.strides.size(); ++i) {
    if (outer.strides[i] != inner.strides[i] * inner.size) return false;
  }
  return outer.reduced == inner.reduced;
}

}  // namespace

std::vector<Loop> loop_nest(const Program& program, const Op& op) {
  const MapOp& map = *op.as<MapOp>();
  std::vector<const View*> operands;
  operands.reserve(op.inputs.size() + op.outputs.size());
  for (const View& view : op.inputs) operands.push_back(&view);
  for (const View& view : op.outputs) operands.push_back(&view);

  std::vector<Loop> loops;
  for (const int axis : walking_order(program, op, operands)) {
    if (map.domain[axis] == 1) continue;
    Loop loop{map.domain[axis], ((map.reduced_axes >> axis) & 1) != 0, {}};
    for (const View* view : operands) loop.strides.push_back(view->strides[axis]);
    if (!loops.empty() && continues(loops.back(), loop)) {
      loop.size *= loops.back().size;
      loops.pop_back();
    }
    loops.push_back(std::move(loop));
  }
  if (loops.empty()) loops.push_back({1, false, std::vector<int64_t>(operands.size(), 0)});
  return loops;
}

}  // namespace cortado
