#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "rewrites/biases.h"
#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// A Map that has the swish of y + bias as its own operand.
struct Reader {
  Op op;
  View bias;
};

// The load of the bias, if this node is u * sigmoid(u) with u = y + bias.
const Node* bias_of_swish(const Op& op, const Node& node, const View& y) {
  const Expression& nodes = op.as<MapOp>()->nodes;
  if (node.fn != Fn::kMultiply || nodes[node.b].fn != Fn::kSigmoid || nodes[node.b].a != node.a) return nullptr;
  const Node& sum = nodes[node.a];
  if (sum.fn != Fn::kAdd || nodes[sum.a].fn != Fn::kLoad || nodes[sum.b].fn != Fn::kLoad) return nullptr;
  return op.inputs[nodes[sum.a].slot] == y ? &nodes[sum.b] : nullptr;
}

// Nothing if the op also wants y for something else.
std::optional<Reader> without_swish(const Program& program, Op op, const View& y) {
  MapOp* map = op.as<MapOp>();
  if (map == nullptr) return std::nullopt;
  const auto swish = std::ranges::find_if(map->nodes, [&](const Node& node) { return bias_of_swish(op, node, y); });
  if (swish == map->nodes.end()) return std::nullopt;
  const std::optional<View> bias = as_bias(program, op.inputs[bias_of_swish(op, *swish, y)->slot], 1);
  if (!bias) return std::nullopt;

  *swish = {.fn = Fn::kLoad, .slot = static_cast<int>(op.inputs.size())};
  op.inputs.push_back(y);
  const std::vector<bool> needed = needed_nodes(op, [](const View&) { return true; });
  for (size_t i = 0; i < needed.size(); ++i) {
    const Node& node = map->nodes[i];
    if (needed[i] && &node != &*swish && node.slot >= 0 && op.inputs[node.slot].buffer == y.buffer) return std::nullopt;
  }
  trim_map(op, [](const View&) { return true; });
  return Reader{std::move(op), *bias};
}

void fuse_swish(Program& program, Op& op, const std::vector<int>& readers) {
  const View y = op.outputs[0];
  std::vector<Reader> changed;
  for (const int at : readers) {
    std::optional<Reader> reader = without_swish(program, program.ops[at], y);
    if (!reader || (!changed.empty() && reader->bias != changed[0].bias)) return;
    changed.push_back(*std::move(reader));
  }
  if (changed.empty()) return;
  op.inputs.push_back(changed[0].bias);
  op.as<ConvolutionOp>()->swish = true;
  for (size_t i = 0; i < readers.size(); ++i) program.ops[readers[i]] = std::move(changed[i].op);

  // A Map that did nothing else is now a copy.
  Op& only = program.ops[readers[0]];
  const MapOp& map = *only.as<MapOp>();
  if (readers.size() > 1 || map.nodes.size() > 1 || map.reduced_axes != 0 || only.outputs.size() > 1) return;
  const Buffer& stored = program.buffers[only.outputs[0].buffer];
  if (stored.storage == Storage::kTemporary && stored.dtype == DType::kF32 && stored.count == y.shape.count() &&
      only.outputs[0].strides == y.strides) {
    op.outputs = std::exchange(only.outputs, {});
  }
}

}  // namespace

void fuse_swishes(Program& program) {
  std::vector<std::vector<int>> readers(program.buffers.size());
  for (int at = 0; at < std::ssize(program.ops); ++at) {
    for (const View& view : program.ops[at].inputs) {
      if (view.is_index()) continue;
      if (std::vector<int>& own = readers[view.buffer]; own.empty() || own.back() != at) own.push_back(at);
    }
  }
  for (Op& op : program.ops) {
    const auto* convolution = op.as<ConvolutionOp>();
    if (convolution == nullptr || convolution->kind != ConvolutionOp::Kind::kForward || op.inputs.size() != 2) continue;
    const Buffer& y = program.buffers[op.outputs[0].buffer];
    if (y.storage == Storage::kTemporary && y.dtype == DType::kF32 && y.count == op.outputs[0].shape.count()) {
      fuse_swish(program, op, readers[op.outputs[0].buffer]);
    }
  }
  std::erase_if(program.ops, [](const Op& op) { return op.as<MapOp>() != nullptr && op.outputs.empty(); });
}

}  // namespace cortado
