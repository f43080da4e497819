#include "memory/smallest_plan.h"

#include <algorithm>
#include <bit>
#include <span>

#include "memory/cost_model.h"
#include "memory/lifetimes.h"
#include "memory/placement.h"
#include "memory/recompute.h"
#include "memory/workspace.h"
#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

void shrink_workspaces(Program& program) {
  for (const Op& op : program.ops) {
    if (op.workspace != kNoBuffer) program.buffers[op.workspace].count = least_workspace_bytes(program, op);
  }
}

// Whether the op only packs, pads or narrows weights.
bool copies_weights(const Program& program, const Op& op) {
  const auto is_weights = [&](const View& view) {
    return !view.is_index() && program.buffers[view.buffer].storage == Storage::kState &&
           program.buffers[view.buffer].role == StateRole::kWeights;
  };
  const MapOp* map = op.as<MapOp>();
  return map != nullptr && map->reduced_axes == 0 && op.stage == Stage::kForward &&
         std::ranges::any_of(op.inputs, is_weights) &&
         std::ranges::all_of(op.inputs, [&](const View& view) { return view.is_index() || is_weights(view); });
}

// The search for values to recompute overlooks the working copies of weights, which are small in its model. So this
// makes each copy again for its late readers.
void remake_weight_copies(Program& program) {
  constexpr int kLongestWait = 8;  // ops
  struct Copy {
    int writers = 0, written_at = -1;  // the last, so far
    BufferId current = kNoBuffer;
    int used_at = 0;
  };
  const std::vector<Op> ops = std::move(program.ops);
  program.ops.clear();
  std::vector<Copy> copies(program.buffers.size());
  for (int at = 0; at < static_cast<int>(ops.size()); ++at) {
    Op op = ops[at];
    for (View& view : op.inputs) {
      if (view.is_index() || program.buffers[view.buffer].storage != Storage::kTemporary) continue;
      const BufferId id = view.buffer;
      Copy& copy = copies[id];
      if (copy.writers != 1 || !copies_weights(program, ops[copy.written_at])) continue;
      const bool is_unchanged = std::ranges::all_of(ops[copy.written_at].inputs, [&](const View& weights) {
        return weights.is_index() || copies[weights.buffer].written_at < copy.written_at;
      });
      if (is_unchanged && at - copy.used_at > kLongestWait) {
        Buffer buffer = program.buffers[id];
        if (buffer.repeat_of == kNoBuffer) buffer.repeat_of = id;
        copy.current = program.add_buffer(std::move(buffer));
        Op repeat = ops[copy.written_at];
        trim_map(repeat, [&](const View& output) { return output.buffer == id; });
        for (View& output : repeat.outputs) output.buffer = copy.current;
        repeat.recomputed = true;
        repeat.stage = op.stage == Stage::kForward ? Stage::kForward : Stage::kBackward;
        program.ops.push_back(std::move(repeat));
      }
      copy.used_at = at;
      view.buffer = copy.current;
    }
    for (const View& view : op.outputs) copies[view.buffer] = {copies[view.buffer].writers + 1, at, view.buffer, at};
    program.ops.push_back(std::move(op));
  }
  prune(program);
}

// The search is greedy, and where it ends depends on its start, so several are made.
struct Search {
  int64_t reference_bytes;  // see CostModel
  bool is_gradual;          // by a tenth of the peak at a time, and not straight for 0
};
constexpr int64_t kMiB = int64_t{1} << 20;
constexpr Search kSearches[] = {{kMiB * kMiB, false}, {32 * kMiB, false}, {256 * kMiB, true},
                                {4 * kMiB, false},    {16 * kMiB, true},  {kMiB / 4, false}};

Plan search(Program program, const CostModel& model, bool is_gradual) {
  int64_t peak = recompute_to_fit(program, is_gradual ? INT64_MAX : 0, model);
  for (int64_t limit = peak; is_gradual && peak <= limit && limit > 0;) {
    limit = peak - peak / 10 - 1;
    peak = recompute_to_fit(program, limit, model);
  }
  remake_weight_copies(program);
  Plan plan{std::move(program)};
  plan.placements = find_lifetimes(plan.program);
  return plan;
}

}  // namespace

Plan smallest_plan(Program program, int64_t good_enough) {
  shrink_workspaces(program);
  // A search takes time in proportion to the ops. Their number varies a little with the batch, so it is rounded.
  const size_t count = std::clamp<size_t>(2048 / std::bit_floor(program.ops.size() + 1), 1, std::size(kSearches));
  Plan best;
  best.arena_bytes = INT64_MAX;
  for (const Search& start : std::span(kSearches).first(count)) {
    const CostModel model = CostModel::free_of_batch_size(program, start.reference_bytes);
    Plan plan = search(program, model, start.is_gradual);
    if (peak_bytes(plan) >= best.arena_bytes) continue;
    stack_buffers(plan, model);
    if (plan.arena_bytes < best.arena_bytes) best = std::move(plan);
    if (best.arena_bytes <= good_enough) break;
  }
  return best;
}

}  // namespace cortado
