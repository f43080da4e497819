#include <algorithm>
#include <set>

#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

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
  // A number for each channel costs the host nothing to read.
  const auto is_small = [&](const View& view) {
    return view.is_index() || 256 * view.footprint() <= map->domain.count();
  };
  const auto is_shared = [&](const View& view) { return std::ranges::count(host.inputs, view) > 0; };
  const auto is_free = [&](const View& view) {
    return is_shared(view) || (is_small(view) && !std::ranges::all_of(repeat.inputs, is_small));
  };
  return std::ranges::all_of(repeat.inputs, is_free);
}

// Merges the repeat at `at` into a later MapOp, and moves the ops between them that need its result behind that MapOp.
bool join_one(std::vector<Op>& ops, size_t at) {
  std::set<BufferId> late_results;
  std::set<BufferId> late_inputs;
  std::vector<bool> is_late;
  for (size_t i = at; i < std::min(ops.size(), at + kReach); ++i) {
    Op& op = ops[i];
    if (i == at || touches(op.inputs, late_results)) {
      for (const View& view : op.inputs) late_inputs.insert(view.buffer);
      for (const View& view : op.outputs) late_results.insert(view.buffer);
      is_late.push_back(true);
      continue;
    }
    if (touches(op.outputs, late_inputs) || touches(op.outputs, late_results)) return false;
    is_late.push_back(false);
    if (!can_host(op, ops[at])) continue;

    MapComposer(op).absorb(ops[at], nullptr);
    std::vector<Op> reordered;
    for (const bool late : {false, true}) {
      for (size_t j = at + 1; j <= i; ++j) {
        if (is_late[j - at] == late) reordered.push_back(std::move(ops[j]));
      }
    }
    std::move(reordered.begin(), reordered.end(), ops.begin() + static_cast<int64_t>(at) + 1);
    return true;
  }
  return false;
}

}  // namespace

void join_repeats(Program& program) {
  for (size_t at = 0; at < program.ops.size(); ++at) {
    Op& op = program.ops[at];
    const bool is_candidate = op.recomputed && op.as<MapOp>() != nullptr && op.as<MapOp>()->reduced_axes == 0;
    if (is_candidate && join_one(program.ops, at)) op.outputs.clear();
  }
  std::erase_if(program.ops, [](const Op& op) { return op.outputs.empty(); });
}

}  // namespace cortado
