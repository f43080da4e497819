#include <algorithm>

#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// How far back an op looks for a sibling. Moving further up would keep its results alive for long.
constexpr int kSiblingReach = 12;

// Takes the ops in order, and moves each MapOp up into an earlier one where its dependencies allow.
class Merger {
 public:
  explicit Merger(Program& program)
      : program_(program), writer_(program.buffers.size(), -1), last_reader_(program.buffers.size(), -1) {}

  void run() {
    for (Op& op : program_.ops) {
      int place = op.as<MapOp>() != nullptr ? find_host(op) : -1;
      const bool is_new = place < 0;
      if (is_new) place = static_cast<int>(merged_.size());
      for (const View& view : op.inputs) {
        if (!view.is_index()) last_reader_[view.buffer] = std::max(last_reader_[view.buffer], place);
      }
      for (const View& view : op.outputs) writer_[view.buffer] = place;
      if (is_new) {
        merged_.push_back(std::move(op));
      } else {
        MapComposer(merged_[place]).absorb(op, [&](const View& view) { return stored_node(merged_[place], view); });
      }
    }
    program_.ops = std::move(merged_);
  }

 private:
  int find_host(const Op& op) const {
    int earliest = 0;
    for (const View& view : op.inputs) {
      if (!view.is_index()) earliest = std::max(earliest, writer_[view.buffer]);
    }
    for (const View& view : op.outputs)
      earliest = std::max({earliest, writer_[view.buffer], last_reader_[view.buffer]});

    const int end = static_cast<int>(merged_.size());
    if (earliest < end && can_merge(earliest, op) && passes_values(earliest, op)) return earliest;
    for (int place = end - 1; place >= std::max(earliest, end - kSiblingReach); --place) {
      if (can_merge(place, op) && is_sibling(merged_[place], op)) return place;
    }
    return -1;
  }

  // The node that `host` stores through exactly this view, or -1.
  int stored_node(const Op& host, const View& view) const {
    const auto output = std::find(host.outputs.begin(), host.outputs.end(), view);
    if (output == host.outputs.end()) return -1;
    const Buffer& buffer = program_.buffers[view.buffer];
    const MapOp::Result& result = host.as<MapOp>()->results[output - host.outputs.begin()];
    const bool is_plain = result.reduction == Reduction::kNone && buffer.storage == Storage::kTemporary;
    return is_plain && !buffer.settled ? result.node : -1;
  }

  bool can_merge(int place, const Op& op) const {
    const Op& host = merged_[place];
    const MapOp* map = host.as<MapOp>();
    const MapOp& guest = *op.as<MapOp>();
    if (map == nullptr || host.stage != op.stage || map->domain != guest.domain) return false;
    if (map->reduced_axes != 0 && guest.reduced_axes != 0 && map->reduced_axes != guest.reduced_axes) return false;
    // Most results are only read within the merged op and then pruned, so outputs may exceed the limit for now.
    if (host.inputs.size() + op.inputs.size() > kMostMapOperands || host.outputs.size() >= 2 * kMostMapOperands ||
        map->nodes.size() + guest.nodes.size() > kMostMapNodes) {
      return false;
    }

    for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
      const View& view = op.inputs[slot];
      if (view.is_index() || writer_[view.buffer] != place) continue;
      if (is_gathered(guest, slot) || stored_node(host, view) < 0) return false;
    }
    // State may be written over only at the very point where it was read.
    for (const View& written : op.outputs) {
      if (writer_[written.buffer] == place) return false;
      for (size_t slot = 0; slot < host.inputs.size(); ++slot) {
        const View& read = host.inputs[slot];
        if (read.buffer == written.buffer && (read != written || is_gathered(*map, slot))) return false;
      }
    }
    return true;
  }

  bool passes_values(int place, const Op& op) const {
    return std::any_of(op.inputs.begin(), op.inputs.end(),
                       [&](const View& view) { return !view.is_index() && writer_[view.buffer] == place; });
  }

  static bool is_sibling(const Op& host, const Op& op) {
    const int64_t count = op.as<MapOp>()->domain.count();
    return std::any_of(op.inputs.begin(), op.inputs.end(), [&](const View& view) {
      return !view.is_index() && view.footprint() == count &&
             std::find(host.inputs.begin(), host.inputs.end(), view) != host.inputs.end();
    });
  }

  Program& program_;
  std::vector<Op> merged_;
  std::vector<int> writer_, last_reader_;  // by buffer, places in merged_
};

}  // namespace

void merge_maps(Program& program) { Merger(program).run(); }

}  // namespace cortado
