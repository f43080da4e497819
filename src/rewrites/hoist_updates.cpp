#include <algorithm>
#include <numeric>

#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// For each op, the earlier ones that it must follow.
std::vector<std::vector<int>> predecessors_of(const Program& program) {
  std::vector<std::vector<int>> predecessors(program.ops.size());
  std::vector<std::vector<int>> writers(program.buffers.size());
  std::vector<std::vector<int>> readers(program.buffers.size());
  for (int at = 0; at < static_cast<int>(program.ops.size()); ++at) {
    const Op& op = program.ops[at];
    const auto follow = [&](const std::vector<int>& others) {
      predecessors[at].insert(predecessors[at].end(), others.begin(), others.end());
    };
    for (const View& view : op.inputs) {
      if (!view.is_index()) follow(writers[view.buffer]);
    }
    for (const View& view : op.outputs) {
      if (program.buffers[view.buffer].storage == Storage::kState) follow(readers[view.buffer]);
    }
    for (const View& view : op.inputs) {
      if (!view.is_index()) readers[view.buffer].push_back(at);
    }
    for (const View& view : op.outputs) writers[view.buffer].push_back(at);
  }
  return predecessors;
}

// Whether running the op takes up more of the arena than it can free.
bool grows_memory(const Program& program, const Op& op) {
  const auto arena_bytes = [&](const std::vector<View>& views) {
    int64_t bytes = 0;
    for (const View& view : views) {
      if (!view.is_index() && program.buffers[view.buffer].storage == Storage::kTemporary) {
        bytes += program.bytes_of(view);
      }
    }
    return bytes;
  };
  return arena_bytes(op.outputs) > arena_bytes(op.inputs);
}

bool writes_state(const Program& program, const Op& op) {
  return std::any_of(op.outputs.begin(), op.outputs.end(),
                     [&](const View& view) { return program.buffers[view.buffer].storage == Storage::kState; });
}

}  // namespace

void hoist_updates(Program& program) {
  const int count = static_cast<int>(program.ops.size());
  const std::vector<std::vector<int>> predecessors = predecessors_of(program);
  const auto is_movable = [&](const Op& op) { return op.stage == Stage::kUpdate || writes_state(program, op); };

  // Each op goes right after the op `anchor`. Ops with one anchor keep their order.
  std::vector<int> anchor(count);
  for (int at = 0; at < count; ++at) {
    anchor[at] = is_movable(program.ops[at]) ? 0 : at;
    for (const int earlier : predecessors[at]) anchor[at] = std::max(anchor[at], anchor[earlier]);
  }
  // An op that only prepares something for an update waits until that is due.
  std::vector<int> due(count, count);
  for (int at = count - 1; at >= 0; --at) {
    const Op& op = program.ops[at];
    if (is_movable(op) && due[at] < count && grows_memory(program, op)) anchor[at] = due[at];
    for (const int earlier : predecessors[at]) due[earlier] = std::min(due[earlier], anchor[at]);
  }

  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return anchor[a] < anchor[b]; });
  std::vector<Op> ops;
  ops.reserve(count);
  for (const int at : order) ops.push_back(std::move(program.ops[at]));
  program.ops = std::move(ops);
}

}  // namespace cortado
