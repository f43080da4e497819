#include "memory/lifetimes.h"

#include <algorithm>

#include "rewrites/map_composer.h"

namespace cortado {
namespace {

// Whether the op reads `source` only at the points where it writes `output`, so that the two can be the same memory.
bool can_overwrite(const Program& program, const Op& op, BufferId source, const View& output) {
  const Buffer& from = program.buffers[source];
  const Buffer& to = program.buffers[output.buffer];
  if (!from.in_arena() || from.count != to.count || size_of(from.dtype) != size_of(to.dtype)) return false;
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    const View& read = op.inputs[slot];
    if (read.buffer == source && (read.offset != 0 || read.strides != output.strides)) return false;
    if (read.buffer == source && is_gathered(*op.as<MapOp>(), slot)) return false;
  }
  return std::none_of(op.outputs.begin(), op.outputs.end(), [&](const View& view) { return view.buffer == source; });
}

bool feeds_fusion_before(const Program& program, int at, BufferId id) {
  while (at-- > 0 && program.ops[at].fused != Fused::kNo) {
    if (std::ranges::count(program.ops[at].inputs, id, &View::buffer) > 0) return true;
  }
  return false;
}

void find_in_place_results(const Program& program, std::vector<Placement>& lifetimes) {
  std::vector<bool> is_taken(program.buffers.size());
  for (int at = 0; at < static_cast<int>(program.ops.size()); ++at) {
    const Op& op = program.ops[at];
    if (op.as<AllReduceOp>() != nullptr) {
      const Buffer& bucket = program.buffers[op.inputs[0].buffer];
      if (bucket.storage == Storage::kTemporary && bucket.count == op.outputs[0].shape.count() &&
          lifetimes[op.inputs[0].buffer].last == at) {
        lifetimes[op.outputs[0].buffer].overwrites = op.inputs[0].buffer;
      }
    }
    const MapOp* map = op.as<MapOp>();
    for (size_t i = 0; map != nullptr && i < op.outputs.size(); ++i) {
      const View& output = op.outputs[i];
      const Buffer& buffer = program.buffers[output.buffer];
      if (buffer.storage != Storage::kTemporary || map->results[i].reduction != Reduction::kNone ||
          output.shape.count() != buffer.count) {
        continue;
      }
      for (const View& input : op.inputs) {
        if (input.is_index() || lifetimes[input.buffer].last != at || is_taken[input.buffer] ||
            !can_overwrite(program, op, input.buffer, output) || feeds_fusion_before(program, at, input.buffer)) {
          continue;
        }
        lifetimes[output.buffer].overwrites = input.buffer;
        is_taken[input.buffer] = true;
        break;
      }
    }
  }
}

bool any_fills_card(const Program& program, int first, int last) {
  constexpr int64_t kLeastFlops = 5'000'000'000;
  return std::any_of(&program.ops[first], &program.ops[last] + 1,
                     [&](const Op& op) { return op.fused != Fused::kNo || cost_of(program, op).flops >= kLeastFlops; });
}

}  // namespace

std::vector<Placement> find_lifetimes(const Program& program) {
  const int op_count = static_cast<int>(program.ops.size());
  std::vector<Placement> lifetimes(program.buffers.size());
  for (int at = 0; at < op_count; ++at) {
    const auto touch = [&](BufferId id) {
      if (id == kNoBuffer || !program.buffers[id].in_arena()) return;
      const Buffer& buffer = program.buffers[id];
      Placement& life = lifetimes[id];
      if (life.last < 0) life.first = buffer.storage == Storage::kInput || !program.target.optimize ? 0 : at;
      life.last = buffer.storage == Storage::kOutput || !program.target.optimize ? op_count - 1 : at;
      life.bytes = aligned(buffer.bytes());
    };
    const Op& op = program.ops[at];
    for (const View& view : op.inputs) touch(view.buffer);
    for (const View& view : op.outputs) touch(view.buffer);
    touch(op.workspace);
    // As one kernel, a fusion's convolutions are at work until its epilogue is.
    for (int earlier = at - 1; earlier >= 0 && program.ops[earlier].fused != Fused::kNo; --earlier) {
      for (const View& view : program.ops[earlier].inputs) touch(view.buffer);
      if (earlier == at - 1 && op.fused == Fused::kNo) touch(program.ops[earlier].workspace);
    }
  }
  if (program.target.optimize) find_in_place_results(program, lifetimes);
  return lifetimes;
}

std::vector<bool> overwritten_buffers(const std::vector<Placement>& lifetimes) {
  std::vector<bool> is_overwritten(lifetimes.size());
  for (const Placement& life : lifetimes) {
    if (life.overwrites != kNoBuffer) is_overwritten[life.overwrites] = true;
  }
  return is_overwritten;
}

void leave_room_for_overlap(const Program& program, std::vector<Placement>& lifetimes) {
  constexpr int kSmallMargin = 16;
  constexpr int kWorkspaceMargin = 2;
  constexpr int64_t kAlwaysSmallBytes = int64_t{512} << 10;
  constexpr int64_t kUsualWorkspaceBytes = int64_t{16} << 20;

  const std::vector<int64_t> live = live_bytes(lifetimes, program.ops.size());
  if (live.empty()) return;
  const int64_t peak = *std::max_element(live.begin(), live.end());
  const int64_t small_bytes = std::max(kAlwaysSmallBytes, peak / 400);
  const std::vector<bool> is_overwritten = overwritten_buffers(lifetimes);
  for (size_t id = 0; id < lifetimes.size(); ++id) {
    Placement& life = lifetimes[id];
    if (life.bytes == 0) continue;
    const bool is_workspace = program.buffers[id].storage == Storage::kWorkspace;
    int margin = life.bytes <= small_bytes ? kSmallMargin : 0;
    if (is_workspace && life.bytes <= kUsualWorkspaceBytes) margin = kWorkspaceMargin;
    if (life.overwrites == kNoBuffer && !is_workspace) life.first = std::max(life.first - margin, 0);
    const int last = std::min(life.last + margin, static_cast<int>(live.size()) - 1);
    // A fusion or a large product fills the card by itself, and a forward op's successor mostly waits for it
    // anyway. An overlap with those is not worth a higher peak.
    const auto gains_little = [&] {
      return program.ops[life.last].stage == Stage::kForward || any_fills_card(program, life.first, last);
    };
    if (is_workspace && life.bytes > small_bytes && gains_little() &&
        *std::max_element(&live[life.last], &live[last] + 1) + life.bytes > peak) {
      continue;
    }
    if (!is_overwritten[id]) life.last = last;
  }
}

std::vector<int64_t> live_bytes(const std::vector<Placement>& lifetimes, size_t op_count) {
  std::vector<int64_t> live(op_count + 1);
  for (const Placement& life : lifetimes) {
    if (life.bytes == 0) continue;
    live[life.first + (life.overwrites == kNoBuffer ? 0 : 1)] += life.bytes;
    live[life.last + 1] -= life.bytes;
  }
  for (size_t at = 1; at < live.size(); ++at) live[at] += live[at - 1];
  live.pop_back();
  return live;
}

int64_t peak_bytes(const Plan& plan) {
  const std::vector<int64_t> live = live_bytes(plan.placements, plan.program.ops.size());
  return live.empty() ? 0 : *std::max_element(live.begin(), live.end());
}

}  // namespace cortado
