// BatchNorm, Scale and ReLU keep the order of a channel's values or reverse it. So max pooling can come before them, if
// it knows each channel's slope. They then work on the winners alone, and so do the sums of their gradients.
#include <algorithm>
#include <iterator>
#include <optional>

#include "ir/fusion.h"
#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// The limit leaves the batch size out, so that a net has the same ops at every one.
constexpr int64_t kLeastImageElements = 64 << 10;

bool is_pooling(const Op& op, PoolOp::Kind kind) { return op.as<PoolOp>() != nullptr && op.as<PoolOp>()->kind == kind; }

// A Map whose result is an optional ReLU of x * slope + offset.
struct Normalization {
  std::vector<int> factors;  // the nodes whose product is the slope
  bool rectifies = false;

  static std::optional<Normalization> of(const Op& op, const View& x) {
    const MapOp& map = *op.as<MapOp>();
    const std::vector<bool> follows = followers_of(op, x);
    const Node* node = &map.nodes[map.results[0].node];
    Normalization result{.rectifies = node->fn == Fn::kRelu};
    if (result.rectifies) node = &map.nodes[node->a];
    while (node->fn == Fn::kAdd || node->fn == Fn::kMultiply || (node->fn == Fn::kSubtract && follows[node->a])) {
      if (follows[node->a] == follows[node->b]) return std::nullopt;
      if (node->fn == Fn::kMultiply) result.factors.push_back(follows[node->a] ? node->b : node->a);
      node = &map.nodes[follows[node->a] ? node->a : node->b];
    }
    if (node->fn != Fn::kLoad || op.inputs[node->slot] != x || result.factors.empty()) return std::nullopt;
    return result;
  }
};

// Whether each result is a sum over all pixels of `gradient` times something that does not depend on it.
bool sums_multiples_of(const Op& op, const View& gradient) {
  const MapOp& map = *op.as<MapOp>();
  const std::vector<bool> follows = followers_of(op, gradient);
  const auto is_multiple = [&](const MapOp::Result& result) {
    const Node* node = &map.nodes[result.node];
    while (node->fn == Fn::kMultiply && follows[node->a] != follows[node->b])
      node = &map.nodes[follows[node->a] ? node->a : node->b];
    return result.reduction == Reduction::kSum && node->fn == Fn::kLoad && op.inputs[node->slot] == gradient;
  };
  const uint64_t all_but_channels = map.domain[0] > 1 ? 0b1101 : 0b1100;
  return map.domain == gradient.shape && map.reduced_axes == all_but_channels &&
         std::ranges::all_of(map.results, is_multiple);
}

// The Map over another domain. Its inputs are these images, which are replaced, and numbers for each channel.
std::optional<Op> moved_to(Op op, const Shape& domain, const std::vector<std::pair<View, View>>& images) {
  op.as<MapOp>()->domain = domain;
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    View& view = op.inputs[slot];
    const auto image = std::ranges::find(images, view, &std::pair<View, View>::first);
    if ((image == images.end() && !is_per_channel(view)) || is_gathered(*op.as<MapOp>(), slot)) return std::nullopt;
    if (image != images.end()) view = image->second;
    view.shape = domain;
  }
  for (View& view : op.outputs) view.shape = domain;
  return op;
}

class Mover {
 public:
  explicit Mover(Program& program)
      : program_(program), writers_(program.buffers.size()), readers_(program.buffers.size()) {
    for (Op& op : program.ops) {
      for (const View& view : op.outputs) writers_[view.buffer] = &op;
      for (const View& view : op.inputs) {
        if (!view.is_index()) readers_[view.buffer].push_back(&op);
      }
    }
  }

  // The new ops stand where the Map stood, so that they find the state as it did.
  bool run() {
    std::vector<std::vector<Op>> replacements(program_.ops.size());
    bool has_moved = false;
    for (Op& op : program_.ops) {
      std::vector<Op> ops = replacement_for(op);
      if (ops.empty()) continue;
      replacements[writers_[op.inputs[0].buffer] - program_.ops.data()] = std::move(ops);
      op.outputs.clear();
      has_moved = true;
    }
    std::vector<Op> ops;
    for (size_t i = 0; i < program_.ops.size(); ++i) {
      if (replacements[i].empty() && !program_.ops[i].outputs.empty()) ops.push_back(std::move(program_.ops[i]));
      std::ranges::move(replacements[i], std::back_inserter(ops));
    }
    program_.ops = std::move(ops);
    return has_moved;
  }

 private:
  const Buffer& buffer_of(const View& view) const { return program_.buffers[view.buffer]; }
  bool is_temporary(const View& view) const {
    return !view.is_index() && buffer_of(view).storage == Storage::kTemporary;
  }

  View add_buffer(const Shape& shape, DType dtype, const Op& user) {
    return dense_view(program_.add_buffer({.dtype = dtype, .count = shape.count(), .layer = user.layer}), shape,
                      channels_last(4));
  }

  bool is_worth_it(const Op& pool) const {
    const PoolingWindow& w = pool.as<PoolOp>()->window;
    const View& y = pool.inputs[0];
    return (program_.target.always_fuse || y.shape.count(1, 4) >= kLeastImageElements) &&
           w.stride_h * w.stride_w >= 4 && tap_type(w) == DType::kU8 && !has_empty_window(w, y.shape) &&
           y.shape[1] * size_of(buffer_of(y).dtype) % 16 == 0 && std::min(w.out_h, w.out_w) > 1 && is_temporary(y) &&
           readers_[y.buffer].size() == 1 &&
           std::ranges::all_of(pool.outputs, [&](const View& view) { return is_temporary(view); });
  }

  // Where ReLU has made a whole window zero its first element wins, not the largest. Whether a reader could tell.
  bool needs_true_taps(const Op& reader, const View& pooled) const {
    const Op* source = is_pooling(reader, PoolOp::Kind::kMaxGradient) ? writers_[reader.inputs[0].buffer] : nullptr;
    const MapOp* map = source != nullptr ? source->as<MapOp>() : nullptr;
    if (map == nullptr) return true;
    const auto slot =
        static_cast<size_t>(std::ranges::find(source->outputs, reader.inputs[0]) - source->outputs.begin());
    if (slot == map->results.size()) return true;
    const Node& node = map->nodes[map->results[slot].node];
    return node.fn != Fn::kReluGradient || map->nodes[node.a].fn != Fn::kLoad ||
           source->inputs[map->nodes[node.a].slot] != pooled;
  }

  Op slopes_of(Op op, const View& x, const Normalization& normalization) {
    MapComposer composer(op);
    int product = normalization.factors[0];
    for (size_t i = 1; i < normalization.factors.size(); ++i) {
      product = composer.add({.fn = Fn::kMultiply, .a = product, .b = normalization.factors[i]});
    }
    const View slopes = add_buffer({1, x.shape[1], 1, 1}, DType::kF32, op);
    op.as<MapOp>()->results = {{product}};
    op.outputs = {slopes};
    trim_map(op, [](const View& /*output*/) { return true; });
    op.as<MapOp>()->domain = slopes.shape;
    for (View& view : op.inputs) view.shape = slopes.shape;
    return op;
  }

  void move_sums(const Op& pool, const View& x, const View& winners, bool rectifies) {
    for (const Op* spread : readers_[pool.outputs[1].buffer]) {
      if (!is_pooling(*spread, PoolOp::Kind::kMaxGradient) || (rectifies && needs_true_taps(*spread, pool.outputs[0])))
        continue;
      const View& gradient = spread->outputs[0];
      for (Op* op : readers_[gradient.buffer]) {
        if (op->as<MapOp>() == nullptr || !sums_multiples_of(*op, gradient)) continue;
        if (auto moved = moved_to(*op, winners.shape, {{x, winners}, {gradient, spread->inputs[0]}}))
          *op = *std::move(moved);
      }
    }
  }

  // For a pooling and the Map before it. Nothing if they stay.
  std::vector<Op> replacement_for(const Op& op) {
    if (!is_pooling(op, PoolOp::Kind::kMax) || op.inputs.size() != 1 || !is_worth_it(op)) return {};
    const View &y = op.inputs[0], &pooled = op.outputs[0];
    const Op* writer = writers_[y.buffer];
    if (writer == nullptr || writer->as<MapOp>() == nullptr || writer->outputs != std::vector{y}) return {};
    const auto x = std::ranges::find_if_not(writer->inputs, is_per_channel);
    // A tensor with no other reader need not be stored at all, since the Map can be its convolution's epilogue.
    if (x == writer->inputs.end() || !is_temporary(*x) || *x != dense_view(x->buffer, y.shape, channels_last(4)) ||
        buffer_of(*x).dtype != buffer_of(y).dtype || readers_[x->buffer].size() < 2) {
      return {};
    }
    const std::optional<Normalization> normalization = Normalization::of(*writer, *x);
    if (!normalization || !moved_to(*writer, y.shape, {{*x, *x}})) return {};
    const bool has_taps = op.outputs.size() > 1;
    const bool mends_taps = has_taps && normalization->rectifies &&
                            std::ranges::any_of(readers_[op.outputs[1].buffer],
                                                [&](const Op* reader) { return needs_true_taps(*reader, pooled); });
    const PoolingWindow& w = op.as<PoolOp>()->window;
    if (mends_taps && (w.pad_h > 0 || w.pad_w > 0)) return {};

    const Op slopes = slopes_of(*writer, *x, *normalization);
    Op pool = op;
    pool.inputs = {*x, slopes.outputs[0]};
    const View winners = pool.outputs[0] = add_buffer(pooled.shape, buffer_of(y).dtype, op);
    Op normalize = moved_to(*writer, pooled.shape, {{*x, winners}}).value_or(Op{});
    normalize.outputs = {pooled};
    if (mends_taps) {
      pool.outputs[1] = add_buffer(pooled.shape, DType::kU8, op);
      MapComposer composer(normalize);
      const int tap = composer.add({.fn = Fn::kLoad}, &pool.outputs[1]);
      std::vector<MapOp::Result>& results = normalize.as<MapOp>()->results;
      results.push_back({composer.add({.fn = Fn::kReluGradient, .a = results[0].node, .b = tap})});
      normalize.outputs.push_back(op.outputs[1]);
    }
    // The sums need the winners kept. That costs no memory if the pooled values are then recomputed from them.
    const bool is_joined = std::ranges::any_of(readers_[pooled.buffer],
                                               [](const Op* reader) { return reader->as<ConcatOp>() != nullptr; });
    if (has_taps && !is_joined) move_sums(op, *x, winners, normalization->rectifies);
    return {slopes, pool, normalize};
  }

  Program& program_;
  std::vector<const Op*> writers_;         // by buffer
  std::vector<std::vector<Op*>> readers_;  // by buffer
};

}  // namespace

// With it, the search for the smallest plan can end at a larger one.
bool pool_first(Program& program) {
  const bool has_moved = program.target.fuses_convolutions() && !program.target.minimize_memory && Mover(program).run();
  program.traded_memory_for_speed = program.traded_memory_for_speed || has_moved;
  return has_moved;
}

}  // namespace cortado
