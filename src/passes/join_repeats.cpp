#include <algorithm>
#include <set>

#include "passes/map_composer.h"
#include "passes/passes.h"

namespace cortado {
namespace {

// How many ops a repeat may be put off.
constexpr size_t kReach = 8;

bool touches(const std::vector<View>& views, const std::set<BufferId>& buffers) {
  return std::any_of(views.begin(), views.end(), [&](const View& view) { return buffers.contains(view.buffer); });
}

bool can_host(const Op& host, const Op& repeat) {
  const MapOp* map = host.as<MapOp>();
  const MapOp& guest = *repeat.as<MapOp>();
  if (map == nullptr || host.recomputed || map->domain != guest.domain ||
      map->nodes.size() + guest.nodes.size() > kMostMapNodes) {
    return false;
  }
  return std::all_of(repeat.inputs.begin(), repeat.inputs.end(), [&](const View& view) {
    return std::find(host.inputs.begin(), host.inputs.end(), view) != host.inputs.end();
  });
}

// Moves the repeat at `step` into a host, and the ops between that need it behind that host.
bool join_one(std::vector<Op>& ops, size_t step) {
  std::set<BufferId> late_results;
  std::set<BufferId> late_inputs;
  std::vector<bool> is_late;
  for (size_t i = step; i < std::min(ops.size(), step + kReach); ++i) {
    Op& op = ops[i];
    if (i == step || touches(op.inputs, late_results)) {
      for (const View& view : op.inputs) late_inputs.insert(view.buffer);
      for (const View& view : op.outputs) late_results.insert(view.buffer);
      is_late.push_back(true);
      continue;
    }
    if (touches(op.outputs, late_inputs) || touches(op.outputs, late_results)) return false;
    is_late.push_back(false);
    if (!can_host(op, ops[step])) continue;

    MapComposer(op).absorb(ops[step], nullptr);
    std::vector<Op> reordered;
    for (const bool late : {false, true}) {
      for (size_t j = step + 1; j <= i; ++j) {
        if (is_late[j - step] == late) reordered.push_back(std::move(ops[j]));
      }
    }
    std::move(reordered.begin(), reordered.end(), ops.begin() + static_cast<int64_t>(step) + 1);
    return true;
  }
  return false;
}

}  // namespace

void join_repeats(Program& program) {
  for (size_t step = 0; step < program.ops.size(); ++step) {
    Op& op = program.ops[step];
    const bool is_candidate = op.recomputed && op.as<MapOp>() != nullptr && op.as<MapOp>()->reduced_axes == 0;
    if (is_candidate && join_one(program.ops, step)) op.outputs.clear();
  }
  std::erase_if(program.ops, [](const Op& op) { return op.outputs.empty(); });
}

}  // namespace cortado
