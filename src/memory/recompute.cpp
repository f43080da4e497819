#include "memory/recompute.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>
#include <span>

#include "ir/fusion.h"
#include "memory/lifetimes.h"
#include "memory/workspace.h"
#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// The most ops that are repeated to get one value back.
constexpr size_t kLongestChain = 48;

// A way to be rid of one buffer at the peak.
struct Eviction {
  BufferId buffer = kNoBuffer;
  int needed_at = 0;
  std::set<int> ops;                     // to repeat, just before `needed_at`
  std::set<BufferId> remade;             // by those ops; the buffer itself is one
  std::map<BufferId, BufferId> sources;  // what they read, and the living copy of it
  int64_t freed_bytes = 0;
  double seconds = 0;

  double seconds_per_byte() const { return seconds / static_cast<double>(freed_bytes); }
};

// The ops that write each buffer, in order. A search makes hundreds of these, so all buffers share one list.
class Writers {
 public:
  explicit Writers(const Program& program) : starts_(program.buffers.size() + 1) {
    for (const Op& op : program.ops) {
      for (const View& view : op.outputs) ++starts_[view.buffer];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    positions_.resize(starts_.back());
    for (int at = static_cast<int>(program.ops.size()); at-- > 0;) {
      for (const View& view : program.ops[at].outputs) positions_[--starts_[view.buffer]] = at;
    }
  }

  std::span<const int> operator[](BufferId id) const {
    return {positions_.data() + starts_[id], positions_.data() + starts_[id + 1]};
  }

 private:
  std::vector<int> starts_, positions_;
};

// By slot, the inputs that a repeat of the op reads to write one buffer. A MapOp leaves its other results out.
std::vector<bool> inputs_behind(const Op& op, BufferId result) {
  const MapOp* map = op.as<MapOp>();
  std::vector<bool> inputs(op.inputs.size(), map == nullptr || op.outputs.size() == 1);
  if (map == nullptr || op.outputs.size() == 1) return inputs;
  const std::vector<bool> nodes = needed_nodes(op, [&](const View& output) { return output.buffer == result; });
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i] && map->nodes[i].slot >= 0) inputs[map->nodes[i].slot] = true;
  }
  return inputs;
}

// One look at a Program's peak, and the evictions that are made on the strength of it.
class Round {
 public:
  Round(Program& program, const CostModel& model)
      : program_(program),
        model_(model),
        lifetimes_(model.lifetimes(program)),
        next_uses_(program.buffers.size()),
        writers_(program) {
    const std::vector<int64_t> live = live_bytes(lifetimes_, program.ops.size());
    peak_op_ = static_cast<int>(std::max_element(live.begin(), live.end()) - live.begin());
    peak_bytes_ = live[peak_op_];
    for (BufferId id = 0; id < static_cast<BufferId>(lifetimes_.size()); ++id) {
      if (origin_of(id) != id && lifetimes_[id].bytes > 0) copies_[origin_of(id)].push_back(id);
    }
    for (int at = static_cast<int>(program.ops.size()); at-- > peak_op_;) {
      for (const View& view : program.ops[at].inputs) {
        if (!view.is_index()) next_uses_[view.buffer] = at;
      }
    }
  }

  int64_t peak_bytes() const { return peak_bytes_; }

  // The best first.
  std::vector<Eviction> candidates() const {
    std::vector<BufferId> idle;
    int64_t largest = 0;
    for (BufferId id = 0; id < static_cast<BufferId>(lifetimes_.size()); ++id) {
      if (program_.buffers[id].storage != Storage::kTemporary || writers_[id].empty() ||
          writers_[id].back() >= peak_op_ || lifetimes_[id].last <= peak_op_) {
        continue;
      }
      if (next_uses_[id] == peak_op_ || lifetimes_[id].bytes < kAlignment) continue;
      idle.push_back(id);
      largest = std::max(largest, lifetimes_[id].bytes);
    }
    std::vector<Eviction> found;
    for (const BufferId id : idle) {
      // Statistics and the like are not worth a kernel.
      if (lifetimes_[id].bytes < std::min(largest / 128, peak_bytes_ / 4096)) continue;
      Eviction eviction{id, next_uses_[id]};
      eviction.freed_bytes = lifetimes_[id].bytes;
      if (remake(id, eviction, true) && eviction.freed_bytes > 0) found.push_back(std::move(eviction));
    }
    std::stable_sort(found.begin(), found.end(),
                     [](const Eviction& a, const Eviction& b) { return a.seconds_per_byte() < b.seconds_per_byte(); });
    return found;
  }

  // Takes the eviction, unless it counts on a buffer that another one of this round drops or moves.
  bool take(Eviction eviction) {
    const auto is_in = [&](const std::set<BufferId>& set, BufferId id) { return set.contains(origin_of(id)); };
    for (const BufferId id : eviction.remade) {
      if (is_in(remade_, id) || is_in(relied_on_, id)) return false;
    }
    for (const auto& [id, copy] : eviction.sources) {
      if (is_in(remade_, id)) return false;
    }
    for (const BufferId id : eviction.remade) remade_.insert(origin_of(id));
    for (const auto& [id, copy] : eviction.sources) relied_on_.insert(origin_of(id));
    taken_.emplace(eviction.needed_at, std::move(eviction));
    return true;
  }

  // Rewrites the Program. Returns whether anything was taken.
  bool apply() {
    if (taken_.empty()) return false;
    // Repeats are made first, since they copy ops that are about to move.
    std::map<int, std::vector<Op>> repeats;
    for (const auto& [at, eviction] : taken_) repeat(eviction, repeats[at]);
    std::vector<Op> ops;
    ops.reserve(program_.ops.size() + taken_.size() * 2);
    for (int at = 0; at < static_cast<int>(program_.ops.size()); ++at) {
      if (const auto before = repeats.find(at); before != repeats.end()) {
        std::move(before->second.begin(), before->second.end(), std::back_inserter(ops));
      }
      ops.push_back(std::move(program_.ops[at]));
      for (View& view : ops.back().inputs) {
        const auto moved = redirects_.find(view.buffer);
        if (moved != redirects_.end() && at >= moved->second.first) view.buffer = moved->second.second;
      }
    }
    program_.ops = std::move(ops);
    prune(program_);
    return true;
  }

  // The last resort: a library then has to make do with a slower algorithm.
  bool shrink_workspace() {
    const Op& op = program_.ops[peak_op_];
    const int64_t least = least_workspace_bytes(program_, op);
    if (op.workspace == kNoBuffer || least == program_.buffers[op.workspace].count) return false;
    program_.buffers[op.workspace].count = least;
    return true;
  }

 private:
  BufferId origin_of(BufferId id) const {
    return program_.buffers[id].repeat_of == kNoBuffer ? id : program_.buffers[id].repeat_of;
  }

  std::vector<BufferId> copies_of(BufferId id) const {
    const auto found = copies_.find(origin_of(id));
    std::vector<BufferId> copies = found == copies_.end() ? std::vector<BufferId>{} : found->second;
    if (lifetimes_[origin_of(id)].bytes > 0) copies.push_back(origin_of(id));
    return copies;
  }

  // A copy of a concatenation has only the pieces that were written before its last reader, since the rest is pruned.
  // Such a one cannot stand in for another copy.
  bool is_complete(BufferId id) const {
    int64_t written = 0;
    for (size_t i = 0; i < writers_[id].size(); ++i) {
      if (i > 0 && writers_[id][i] == writers_[id][i - 1]) continue;
      for (const View& view : program_.ops[writers_[id][i]].outputs)
        written += view.buffer == id ? view.footprint() : 0;
    }
    return written >= program_.buffers[id].count;
  }

  // Adds the ops that write the buffer, and whatever those need. Work that is due later anyway is not `charged`.
  bool remake(BufferId id, Eviction& eviction, bool charged) const {
    if (!eviction.remade.insert(id).second) return true;
    for (const int at : writers_[id]) {
      const Op& op = program_.ops[at];
      if (at >= eviction.needed_at || op.stage == Stage::kUpdate || op.as<CallOp>() != nullptr) return false;
      if (eviction.ops.insert(at).second && charged) eviction.seconds += model_.seconds(program_, op);
      if (eviction.ops.size() > kLongestChain) return false;
      const std::vector<bool> is_needed = inputs_behind(op, id);
      for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
        if (is_needed[slot] && !op.inputs[slot].is_index() && !provide(at, slot, eviction)) return false;
      }
    }
    return true;
  }

  // Sees to it that what op `at` read from an input is there when the op is repeated.
  bool provide(int at, size_t slot, Eviction& eviction) const {
    const BufferId id = program_.ops[at].inputs[slot].buffer;
    const Buffer& buffer = program_.buffers[id];
    if (buffer.storage == Storage::kState) {
      return writers_[id].empty() || writers_[id][0] < at || writers_[id][0] >= eviction.needed_at;
    }
    if (eviction.remade.contains(id) || eviction.sources.contains(id)) return true;

    bool is_due_later = false;
    for (const BufferId copy : copies_of(id)) {
      if (copy != id && !is_complete(copy)) continue;
      const bool is_ready = writers_[copy].empty() || writers_[copy].back() < eviction.needed_at;
      if (is_ready && lifetimes_[copy].last >= peak_op_ && copy != eviction.buffer) {
        eviction.sources[id] = copy;
        return true;
      }
      is_due_later = is_due_later || lifetimes_[copy].first >= eviction.needed_at;
    }
    // It has died by the peak. Keeping it takes from what is gained.
    if (buffer.storage == Storage::kInput || lifetimes_[id].bytes <= lifetimes_[eviction.buffer].bytes / 64 ||
        (!is_due_later && is_worth_keeping(program_.ops[at], slot, eviction))) {
      eviction.sources[id] = id;
      eviction.freed_bytes -= lifetimes_[id].bytes;
      return true;
    }
    return remake(id, eviction, !is_due_later);
  }

  // Whether an input is much smaller than what it takes to make it, or than what a gather spreads it out to.
  bool is_worth_keeping(const Op& reader, size_t slot, const Eviction& eviction) const {
    const BufferId id = reader.inputs[slot].buffer;
    const Op& writer = program_.ops[writers_[id][0]];
    const bool is_spread = reader.as<MapOp>() != nullptr && is_gathered(*reader.as<MapOp>(), slot);
    return lifetimes_[id].bytes <= lifetimes_[eviction.buffer].bytes / 4 &&
           (is_spread || model_.bytes_moved(program_, writer) > 4 * lifetimes_[id].bytes);
  }

  BufferId add_copy(BufferId id) {
    Buffer copy = program_.buffers[id];
    copy.repeat_of = origin_of(id);
    return program_.add_buffer(std::move(copy));
  }

  void repeat(const Eviction& eviction, std::vector<Op>& repeats) {
    std::map<BufferId, BufferId> renamed = eviction.sources;
    for (const BufferId id : eviction.remade) {
      const BufferId fresh = renamed[id] = add_copy(id);
      // Later readers of any copy take this one, which spares the repeat that was planned for them.
      for (const BufferId copy : copies_of(id)) {
        const bool is_spared = lifetimes_[copy].first >= eviction.needed_at && is_complete(id);
        if (copy == id || is_spared) redirects_[copy] = {eviction.needed_at, fresh};
      }
    }
    for (const int at : eviction.ops) {
      Op op = program_.ops[at];
      op.recomputed = true;
      op.stage = program_.ops[eviction.needed_at].stage == Stage::kForward ? Stage::kForward : Stage::kBackward;
      const auto is_remade = [&](const View& view) { return eviction.remade.contains(view.buffer); };
      if (op.as<MapOp>() != nullptr) trim_map(op, is_remade);
      for (View& view : op.outputs) view.buffer = is_remade(view) ? renamed[view.buffer] : add_copy(view.buffer);
      for (View& view : op.inputs) {
        if (const auto found = renamed.find(view.buffer); found != renamed.end()) view.buffer = found->second;
      }
      if (op.workspace != kNoBuffer) op.workspace = add_copy(op.workspace);
      repeats.push_back(std::move(op));
    }
  }

  Program& program_;
  const CostModel& model_;
  std::vector<Placement> lifetimes_;
  std::vector<int> next_uses_;  // by buffer: the first op that reads it, from the peak on
  Writers writers_;
  std::map<BufferId, std::vector<BufferId>> copies_;  // by origin
  int peak_op_ = 0;
  int64_t peak_bytes_ = 0;

  std::multimap<int, Eviction> taken_;  // by the op that needs them
  std::set<BufferId> remade_, relied_on_;
  std::map<BufferId, std::pair<int, BufferId>> redirects_;  // from which op on, and to which copy
};

int64_t arena_bytes_read(const Program& program, const Op& op, BufferId result) {
  const std::vector<bool> is_needed = inputs_behind(op, result);
  int64_t read = 0;
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    const View& view = op.inputs[slot];
    if (is_needed[slot] && !view.is_index() && program.buffers[view.buffer].in_arena()) read += program.bytes_of(view);
  }
  return read;
}

// One Map gives it back from a tensor of its size. That tensor may in turn be made by a cheap convolution.
// If the value is a good part of the peak, small Maps may come first instead, such as those that make a table of
// indices.
bool is_cheap(const Program& program, const Eviction& eviction, int64_t least_bytes, int64_t peak_bytes) {
  const Op& op = program.ops[*eviction.ops.rbegin()];
  const int64_t bytes = program.buffers[eviction.buffer].bytes();
  if (op.as<MapOp>() == nullptr || eviction.freed_bytes < std::max(least_bytes, bytes / 2)) return false;
  if (eviction.ops.size() > 1) {
    const auto before = std::next(eviction.ops.rbegin());
    const auto is_small = [&](int at) { return cost_of(program, program.ops[at]).bytes <= bytes / 2; };
    const auto is_table = [&](int at) {
      return program.ops[at].as<MapOp>() != nullptr && cost_of(program, program.ops[at]).bytes <= bytes / 8;
    };
    const bool follows_convolution = is_cheap_to_repeat(program, program.ops[*before]) &&
                                     std::all_of(std::next(before), eviction.ops.rend(), is_small);
    const bool follows_tables =
        eviction.freed_bytes >= peak_bytes / 32 && std::all_of(before, eviction.ops.rend(), is_table);
    if (!follows_convolution && !follows_tables) return false;
  }
  // Rearranged weights read only state. They are small, and slow to make.
  const int64_t read = arena_bytes_read(program, op, eviction.buffer);
  return read > 0 && read <= bytes + bytes / 4;
}

// Evicts the best candidates at the peak. Returns false if there is nothing left to try there.
bool lower_peak(Round& round, int64_t limit) {
  const std::vector<Eviction> candidates = round.candidates();
  int64_t excess = round.peak_bytes() - limit;
  // Each eviction changes what the others cost, so a round takes only a good part of the way, and then those that are
  // nearly as cheap.
  const int64_t most_left = excess - excess / 8;
  double dearest = 0;
  for (const Eviction& eviction : candidates) {
    if (excess >= most_left) dearest = 1.5 * eviction.seconds_per_byte();
    if (excess <= 0 || eviction.seconds_per_byte() > dearest) break;
    if (round.take(eviction)) excess -= eviction.freed_bytes;
  }
  return round.apply() || round.shrink_workspace();
}

}  // namespace

void recompute_cheap_values(Program& program) {
  const CostModel model;
  for (int rounds = 0; rounds < 4 && !program.ops.empty(); ++rounds) {
    Round round(program, model);
    std::vector<Eviction> candidates = round.candidates();
    // A kernel is not worth it for a value that is small beside both the peak and the other values.
    int64_t largest = 0;
    for (const Eviction& eviction : candidates) largest = std::max(largest, eviction.freed_bytes);
    const int64_t least_bytes = std::min(round.peak_bytes() / 1000, largest / 16);
    for (Eviction& eviction : candidates) {
      if (is_cheap(program, eviction, least_bytes, round.peak_bytes())) round.take(std::move(eviction));
    }
    if (!round.apply()) break;
  }
}

int64_t recompute_to_fit(Program& program, int64_t limit, const CostModel& model) {
  if (program.ops.empty()) return 0;
  // A round takes time in proportion to the ops.
  // Without a limit to stop at, all are used, so there are fewer, and their number does not follow each op.
  const size_t ops = program.ops.size();
  const auto most_rounds = static_cast<int>(limit > 0 ? std::clamp<size_t>(400'000 / ops, 24, 1000)
                                                      : std::clamp<size_t>(100'000 / std::bit_floor(ops), 12, 1000));
  // Rounds without a new lowest peak. Near the lowest of all, the peak goes up and down for a long time.
  const int patience = std::min(most_rounds / 4, limit == 0 ? 100 : 30);

  const Program start = program;
  int64_t lowest = INT64_MAX;
  int best_round = 0;
  for (int rounds = 0; rounds <= best_round + patience; ++rounds) {
    Round round(program, model);
    if (round.peak_bytes() <= limit) return round.peak_bytes();
    if (round.peak_bytes() < lowest) {
      lowest = round.peak_bytes();
      best_round = rounds;
    }
    const bool is_last = rounds == most_rounds || !lower_peak(round, limit);
    if (is_last && best_round == rounds) return lowest;
    if (is_last) break;
  }
  // Going the same way again is quicker than keeping a copy of every improvement.
  program = start;
  for (int rounds = 0; rounds < best_round; ++rounds) {
    Round round(program, model);
    lower_peak(round, limit);
  }
  return lowest;
}

}  // namespace cortado
