#include <algorithm>

#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {

void prune(Program& program) {
  std::vector<bool> is_read(program.buffers.size());
  const auto is_needed = [&](const View& view) {
    return is_read[view.buffer] || program.buffers[view.buffer].storage != Storage::kTemporary;
  };

  for (auto op = program.ops.rbegin(); op != program.ops.rend(); ++op) {
    if (std::none_of(op->outputs.begin(), op->outputs.end(), is_needed)) {
      op->outputs.clear();
      continue;
    }
    const bool is_whole = std::all_of(op->outputs.begin(), op->outputs.end(), is_needed);
    if (op->as<MapOp>() != nullptr && !is_whole) trim_map(*op, is_needed);
    // Max pooling without a backward pass needs no taps.
    const bool pools = op->as<PoolOp>() != nullptr || op->as<RegionPoolOp>() != nullptr;
    if (pools && !is_needed(op->outputs.back())) op->outputs.pop_back();
    // Nor does a recurrence keep its gates.
    if (const auto* recurrence = op->as<RecurrenceOp>();
        recurrence != nullptr && !recurrence->gradient &&
        std::none_of(op->outputs.begin() + recurrence->states(), op->outputs.end(), is_needed)) {
      op->outputs.resize(recurrence->states());
    }
    for (const View& view : op->inputs) {
      if (!view.is_index()) is_read[view.buffer] = true;
    }
  }
  std::erase_if(program.ops, [](const Op& op) { return op.outputs.empty(); });
}

}  // namespace cortado
