#include "rewrites/channel_padding.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "ir/convolution_operands.h"

namespace cortado {
namespace {

// Smaller convolutions are over as soon on the kernels for odd channels.
constexpr int64_t kLeastElements = int64_t{1} << 19;
// So are larger ones on an image of this many channels, to which padding adds much. Its gradient has no such kernel.
constexpr int64_t kMostImageChannels = 4;
// Indices are floats.
constexpr int64_t kMostWeights = int64_t{1} << 24;

bool is_depthwise(const Op& op) {
  const auto [x, weights, y] = convolution_operands(op);
  const int64_t groups = op.as<ConvolutionOp>()->geometry.groups;
  return groups > 1 && groups == x.shape[1] && groups == y.shape[1];
}

class Chooser {
 public:
  explicit Chooser(const Program& program)
      : program_(program),
        writers_(program.buffers.size()),
        readers_(program.buffers.size()),
        channels_(program.buffers.size()) {
    for (const Op& op : program.ops) {
      for (const View& view : op.outputs) writers_[view.buffer].push_back(&op);
      for (const View& view : op.inputs) {
        if (!view.is_index()) readers_[view.buffer].push_back(&op);
      }
    }
  }

  std::vector<int64_t> choose() {
    for (BufferId id = 0; id < static_cast<BufferId>(channels_.size()); ++id) channels_[id] = channels_if_paddable(id);
    while (drop_unmatched()) {
    }
    std::vector<int64_t> chosen(channels_.size());
    std::vector<BufferId> pending = seeds();
    while (!pending.empty()) {
      const BufferId id = pending.back();
      pending.pop_back();
      if (channels_[id] == 0 || chosen[id] != 0) continue;
      chosen[id] = channels_[id];
      add_neighbours(id, pending);
    }
    return chosen;
  }

 private:
  int64_t padded(int64_t channels) const { return padded_channels(program_.target, channels); }
  bool has_few_spare(int64_t channels) const { return 3 * padded(channels) <= 4 * channels; }

  int64_t channels_if_paddable(BufferId id) const {
    const Buffer& buffer = program_.buffers[id];
    if (buffer.storage != Storage::kTemporary || writers_[id].size() != 1) return 0;
    const Op& writer = *writers_[id][0];
    const View& written = *std::ranges::find(writer.outputs, id, &View::buffer);
    if (written.shape.rank() < 3 || written.footprint() != buffer.count) return 0;
    const int64_t channels = written.shape[1];
    if (channels == padded(channels) || (channels > 1 && written.strides[1] != 1) ||
        buffer.count / channels * padded(channels) > Shape::kMaxCount) {
      return 0;
    }
    const auto can_take = [&](const Op* op) { return can_take_padded(*op, id, channels); };
    return can_take(&writer) && can_widen(writer) && std::ranges::all_of(readers_[id], can_take) ? channels : 0;
  }

  bool can_take_padded(const Op& op, BufferId id, int64_t channels) const {
    const int64_t count = program_.buffers[id].count;
    const auto is_whole = [&](const View& view) {
      return view.buffer != id || (view.shape[1] == channels && view.shape.count() == count);
    };
    if (const auto* convolution = op.as<ConvolutionOp>()) {
      const auto [x, weights, y] = convolution_operands(op);
      return (convolution->geometry.groups == 1 || is_depthwise(op)) && weights.buffer != id && is_whole(x) &&
             is_whole(y) && weights.shape.count() < kMostWeights && (op.inputs.size() < 3 || op.inputs[2].buffer != id);
    }
    if (op.as<PoolOp>() != nullptr) return std::ranges::all_of(op.inputs, is_whole);
    const MapOp* map = op.as<MapOp>();
    if (map == nullptr) return false;
    return std::ranges::all_of(map->nodes, [&](const Node& node) {
      if (node.slot < 0 || op.inputs[node.slot].buffer != id) return true;
      return with_padded_rows(reach_of(node, op.inputs[node.slot]), count / channels, channels, padded(channels))
          .has_value();
    });
  }

  static bool can_widen(const Op& op) {
    const MapOp* map = op.as<MapOp>();
    if (map == nullptr) return true;
    return (map->reduced_axes & 2) == 0 && std::ranges::none_of(map->nodes, [&](const Node& node) {
             return node.fn == Fn::kGather && op.inputs[node.slot].strides[1] != 0;
           });
  }

  // The buffers of an op that must be padded together or not at all.
  static std::vector<BufferId> linked_by(const Op& op) {
    std::vector<BufferId> ids;
    if (op.as<MapOp>() != nullptr) {
      for (const View& view : op.outputs) ids.push_back(view.buffer);
    } else if (op.as<PoolOp>() != nullptr) {
      for (const View& view : op.inputs) ids.push_back(view.buffer);
      for (const View& view : op.outputs) ids.push_back(view.buffer);
    } else if (op.as<ConvolutionOp>() != nullptr && is_depthwise(op)) {
      ids = {convolution_operands(op).x.buffer, convolution_operands(op).y.buffer};
    }
    return ids;
  }

  bool drop_unmatched() {
    bool has_dropped = false;
    for (const Op& op : program_.ops) {
      const std::vector<BufferId> ids = linked_by(op);
      if (std::ranges::all_of(ids, [&](BufferId id) { return channels_[id] != 0; })) continue;
      for (const BufferId id : ids) has_dropped = std::exchange(channels_[id], 0) != 0 || has_dropped;
    }
    return has_dropped;
  }

  std::vector<BufferId> seeds() const {
    std::vector<BufferId> ids;
    for (const Op& op : program_.ops) {
      if (op.as<PoolOp>() != nullptr &&
          op.inputs[0].shape.count() + op.outputs[0].shape.count() >= 8 * kLeastElements &&
          has_few_spare(op.outputs[0].shape[1])) {
        ids.push_back(op.outputs[0].buffer);
      }
      if (op.as<ConvolutionOp>() == nullptr) continue;
      const auto [x, weights, y] = convolution_operands(op);
      // One channel in and out runs on the depthwise kernels as it is.
      if (x.shape[1] * y.shape[1] == 1) continue;
      const auto is_or_gets_whole = [&](const View& view) {
        return view.shape[1] == padded(view.shape[1]) || channels_[view.buffer] != 0;
      };
      const bool is_on_image =
          x.shape[1] <= kMostImageChannels && op.as<ConvolutionOp>()->kind != ConvolutionOp::Kind::kDataGradient;
      const int64_t least = is_on_image ? 8 * kLeastElements : kLeastElements;
      if (x.shape.count() + y.shape.count() >= least && is_or_gets_whole(x) && is_or_gets_whole(y)) {
        ids.insert(ids.end(), {x.buffer, y.buffer});
      }
    }
    return ids;
  }

  void add_neighbours(BufferId id, std::vector<BufferId>& ids) const {
    const Op& writer = *writers_[id][0];
    std::ranges::copy(linked_by(writer), std::back_inserter(ids));
    const int64_t channels = channels_[id], count = program_.buffers[id].count;
    // Maps gain from vectors too, unless much of each would be spare.
    const bool spreads = has_few_spare(channels) && 8 * count >= kLeastElements;
    const auto add_peers = [&](const std::vector<View>& views) {
      for (const View& view : views) {
        if (spreads && !view.is_index() && channels_[view.buffer] == channels) ids.push_back(view.buffer);
      }
    };
    for (const Op* reader : readers_[id]) {
      if (reader->as<MapOp>() != nullptr) add_peers(reader->outputs);
      if (reader->as<MapOp>() == nullptr) std::ranges::copy(linked_by(*reader), std::back_inserter(ids));
    }
    if (writer.as<MapOp>() == nullptr) return;
    std::vector<View> large = writer.inputs;
    std::erase_if(large,
                  [&](const View& view) { return view.is_index() || program_.buffers[view.buffer].count < count; });
    add_peers(large);
  }

  const Program& program_;
  std::vector<std::vector<const Op*>> writers_, readers_;  // by buffer
  std::vector<int64_t> channels_;                          // by buffer; 0 if it cannot be padded
};

}  // namespace

int64_t padded_channels(const Target& target, int64_t channels) {
  const int64_t vector = 16 / size_of(target.activation_type());
  return (channels + vector - 1) / vector * vector;
}

std::vector<int64_t> choose_padded_buffers(const Program& program) { return Chooser(program).choose(); }

std::optional<View> with_padded_rows(const View& view, int64_t rows, int64_t channels, int64_t pitch) {
  const View before = dense_view(view.buffer, {rows, channels}, row_major(2));
  View after = dense_view(view.buffer, {rows, pitch}, row_major(2));
  after.shape = before.shape;
  return compose_views(view, before, after);
}

View reach_of(const Node& node, const View& view) {
  if (node.fn != Fn::kGather) return view;
  View reach = {view.buffer, view.offset, view.shape.append(node.extent), Strides(view.shape.rank() + 1)};
  std::copy(view.strides.begin(), view.strides.end(), reach.strides.begin());
  reach.strides[view.shape.rank()] = node.stride;
  return reach;
}

}  // namespace cortado
