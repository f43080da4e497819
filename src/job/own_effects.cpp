#include "job/own_effects.h"

#include <algorithm>

#include "cortado/error.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

bool is_effect(const Buffer& buffer) { return buffer.storage == Storage::kOutput || buffer.is_job_state(); }

// Drops the buffers that no op touches, which would still take memory or come back as outputs. Other state stays
// declared, since the host may fill it for later Programs.
void forget_unused_buffers(Program& program) {
  std::vector<bool> is_used(program.buffers.size());
  for (const Op& op : program.ops) {
    for (const auto* views : {&op.inputs, &op.outputs}) {
      for (const View& view : *views) {
        if (!view.is_index()) is_used[view.buffer] = true;
      }
    }
  }
  for (size_t id = 0; id < program.buffers.size(); ++id) {
    Buffer& buffer = program.buffers[id];
    const bool is_callers = program.is_tail && buffer.is_job_state() && buffer.role != StateRole::kOther;
    if (is_used[id] || buffer.count == 0 || !(buffer.in_arena() || buffer.resizable || is_callers)) continue;
    buffer.storage = Storage::kTemporary;
  }
}

}  // namespace

void keep_own_effects(Program& program, std::set<std::string>& taken) {
  std::vector<bool> is_written(program.buffers.size());
  const auto is_known = [&](const View& view) {
    return view.is_index() || view.shape.count() == 0 || is_written[view.buffer] ||
           program.buffers[view.buffer].storage != Storage::kTemporary;
  };
  const auto is_taken = [&](const View& view) {
    return is_effect(program.buffers[view.buffer]) && taken.contains(program.buffers[view.buffer].name);
  };
  std::vector<Op> kept;
  for (Op& op : program.ops) {
    if (!std::ranges::all_of(op.inputs, is_known) || std::ranges::any_of(op.outputs, is_taken)) {
      CORTADO_ASSERT(op.as<CallOp>() == nullptr);
      continue;
    }
    for (const View& view : op.outputs) is_written[view.buffer] = true;
    kept.push_back(std::move(op));
  }
  program.ops = std::move(kept);
  for (size_t id = 0; id < program.buffers.size(); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (is_written[id] && is_effect(buffer)) taken.insert(buffer.name);
  }
  prune(program);
  forget_unused_buffers(program);
}

}  // namespace cortado
