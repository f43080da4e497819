#include <algorithm>
#include <optional>
#include <set>

#include "ir/fusion.h"
#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// A kernel launch takes at least as long as moving this much.
constexpr int64_t kLaunchBytes = 4096;
// Longer expressions are not worth computing in more than one place.
constexpr size_t kMostRepeatedNodes = 40;

class Inliner {
 public:
  explicit Inliner(Program& program)
      : program_(program), readers_(program.buffers.size()), stored_at_(program.buffers.size(), -1) {
    for (int at = 0; at < static_cast<int>(program.ops.size()); ++at) {
      add_reader(at);
      const Op& op = program.ops[at];
      if (takes_epilogue(program, op) && !is_cheap_to_repeat(program, op)) fusable_.insert(op.outputs[0].buffer);
      for (const View& view : program.ops[at].outputs) {
        if (program.buffers[view.buffer].storage == Storage::kState) stored_at_[view.buffer] = at;
      }
    }
  }

  void run() {
    for (int at = 0; at < static_cast<int>(program_.ops.size()); ++at) {
      if (program_.ops[at].as<MapOp>() == nullptr) continue;
      // Later results first: they may go over to reading the earlier ones.
      for (size_t output = program_.ops[at].outputs.size(); output-- > 0;) consider(at, output);
    }
  }

 private:
  // A reader with the value's expression in place of its loads.
  struct Rewrite {
    int at = 0;
    Op op;
    int64_t extra_bytes = 0;  // that it reads, compared with before
  };

  void add_reader(int at) {
    for (const View& view : program_.ops[at].inputs) {
      if (!view.is_index()) readers_[view.buffer].insert(at);
    }
  }
  void replace(int at, Op op) {
    for (const View& view : program_.ops[at].inputs) {
      if (!view.is_index()) readers_[view.buffer].erase(at);
    }
    program_.ops[at] = std::move(op);
    add_reader(at);
  }

  int64_t bytes_read(const Op& op) const {
    int64_t bytes = 0;
    for (const View& view : op.inputs) bytes += program_.bytes_of(view);
    return bytes;
  }

  void consider(int at, size_t output) {
    const Op& producer = program_.ops[at];
    const BufferId id = producer.outputs[output].buffer;
    const Buffer& buffer = program_.buffers[id];
    if (producer.as<MapOp>()->results[output].reduction != Reduction::kNone || buffer.storage != Storage::kTemporary ||
        buffer.settled) {
      return;
    }

    if (readers_[id].empty()) return;

    std::vector<Op> definitions{definition(producer, output, false)};
    if (producer.outputs.size() > 1) definitions.push_back(definition(producer, output, true));
    std::vector<Rewrite> rewrites;
    for (const int reader : readers_[id]) {
      std::optional<Rewrite> best;
      for (const Op& each : definitions) {
        if (readers_[id].size() > 1 && each.as<MapOp>()->nodes.size() > kMostRepeatedNodes) continue;
        std::optional<Rewrite> rewrite = substitute(each, at, reader);
        if (rewrite && (!best || rewrite->extra_bytes < best->extra_bytes)) best = std::move(rewrite);
      }
      if (best) rewrites.push_back(*std::move(best));
    }

    const bool vanishes = rewrites.size() == readers_[id].size() && pays_to_remove(at, buffer, rewrites);
    for (Rewrite& rewrite : rewrites) {
      if (vanishes || rewrite.extra_bytes < -buffer.bytes() / 4) replace(rewrite.at, std::move(rewrite.op));
    }
    if (vanishes) {
      Op rest = producer;
      trim_map(rest, [&](const View& view) { return view.buffer != id; });
      replace(at, std::move(rest));
    }
  }

  bool pays_to_remove(int at, const Buffer& buffer, const std::vector<Rewrite>& rewrites) const {
    const Op& producer = program_.ops[at];
    int64_t saving = buffer.bytes() + kLaunchBytes + (producer.outputs.size() == 1 ? bytes_read(producer) : 0);
    for (const Rewrite& rewrite : rewrites) {
      // What the backward pass reads is kept all the while, so it must not come to read more.
      const bool is_kept = producer.stage == Stage::kForward && rewrite.op.stage != Stage::kForward;
      const int64_t negligible = bytes_read(rewrite.op) / 16;
      if (is_kept && rewrite.extra_bytes > negligible + kLaunchBytes) return false;
      if (rewrite.extra_bytes < 0 || rewrite.extra_bytes > negligible) saving -= rewrite.extra_bytes;
    }
    // A convolution's result that only its epilogue reads is never stored. With one more reader it would be.
    for (const View& view : producer.inputs) {
      if (!fusable_.contains(view.buffer) || readers_[view.buffer].size() > 1) continue;
      const auto reads_it = [&](const Rewrite& rewrite) { return std::ranges::count(rewrite.op.inputs, view) > 0; };
      const auto readers = std::ranges::count_if(rewrites, reads_it) + (producer.outputs.size() > 1 ? 1 : 0);
      if (readers > 1) saving -= program_.bytes_of(view);
    }
    return saving >= 0;
  }

  // The producer cut down to one result. With `from_siblings`, it loads the producer's other results instead of
  // computing them.
  Op definition(const Op& producer, size_t output, bool from_siblings) const {
    Op op = producer;
    MapOp& map = *op.as<MapOp>();
    for (size_t i = 0; from_siblings && i < op.outputs.size(); ++i) {
      const MapOp::Result& sibling = map.results[i];
      if (sibling.node == map.results[output].node || sibling.reduction != Reduction::kNone ||
          program_.buffers[op.outputs[i].buffer].storage != Storage::kTemporary) {
        continue;
      }
      map.nodes[sibling.node] = {.fn = Fn::kLoad, .slot = static_cast<int>(op.inputs.size())};
      op.inputs.push_back(op.outputs[i]);
    }
    trim_map(op, [&](const View& view) { return view == producer.outputs[output]; });
    return op;
  }

  // The definition, restated over the domain of a view that reads its result.
  static std::optional<Op> restate(const Op& definition, const View& reader) {
    // Under a broadcast, the work is repeated unless a kernel can take it out of its loop.
    const auto varying_axes =
        std::count_if(reader.strides.begin(), reader.strides.end(), [](auto s) { return s != 0; });
    if (reader.footprint() < reader.shape.count() && varying_axes > 1 && definition.as<MapOp>()->nodes.size() > 4) {
      return std::nullopt;
    }
    Op op = definition;
    for (View& view : op.inputs) {
      std::optional<View> composed = compose_views(reader, definition.outputs[0], view);
      if (!composed) return std::nullopt;
      view = *std::move(composed);
    }
    return op;
  }

  // Whether the op, run at `reader` instead of `producer`, still finds the state that it reads.
  bool state_is_intact(const Op& op, int producer, int reader) const {
    for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
      const View& view = op.inputs[slot];
      const int stored = view.is_index() ? -1 : stored_at_[view.buffer];
      if (stored >= producer && stored < reader) return false;
      const std::vector<View>& written = program_.ops[reader].outputs;
      if (stored == reader &&
          (is_gathered(*op.as<MapOp>(), slot) || std::find(written.begin(), written.end(), view) == written.end())) {
        return false;
      }
    }
    return true;
  }

  std::optional<Rewrite> substitute(const Op& definition, int producer, int at) const {
    const Op& reader = program_.ops[at];
    const MapOp* map = reader.as<MapOp>();
    if (map == nullptr) return std::nullopt;

    Op op = empty_map_like(reader);
    MapComposer composer(op);
    std::vector<std::pair<View, int>> inlined;
    for (size_t slot = 0; slot < reader.inputs.size(); ++slot) {
      const View& view = reader.inputs[slot];
      if (view.buffer != definition.outputs[0].buffer) continue;
      const std::optional<Op> restated = is_gathered(*map, slot) ? std::nullopt : restate(definition, view);
      if (!restated || !state_is_intact(*restated, producer, at)) return std::nullopt;
      inlined.emplace_back(view, composer.append(*restated, nullptr)[restated->as<MapOp>()->results[0].node]);
    }
    composer.absorb(reader, [&](const View& view) {
      const auto found = std::find_if(inlined.begin(), inlined.end(), [&](auto& each) { return each.first == view; });
      return found == inlined.end() ? -1 : found->second;
    });

    if (op.inputs.size() > kMostMapOperands || op.as<MapOp>()->nodes.size() > kMostMapNodes) return std::nullopt;
    const int64_t extra_bytes = bytes_read(op) - bytes_read(reader);
    return Rewrite{at, std::move(op), extra_bytes};
  }

  Program& program_;
  std::vector<std::set<int>> readers_;  // by buffer
  std::vector<int> stored_at_;          // by buffer: the op that writes this state, which there is one of at most
  std::set<BufferId> fusable_;          // the results of convolutions that may get an epilogue, but only once
};

}  // namespace

void inline_maps(Program& program) { Inliner(program).run(); }

}  // namespace cortado
