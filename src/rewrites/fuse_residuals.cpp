#include <optional>
#include <utility>

#include "rewrites/biases.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

// clamp(y + bias + residual), where the residual or the bounds may be missing.
struct Ending {
  View bias;
  std::optional<View> residual;
  Bounds bounds;
};

// Takes ReLU, or a minimum and a maximum with constants, off the top of the expression.
Bounds take_bounds(const Expression& nodes, const Node*& node) {
  Bounds bounds;
  const auto take = [&](Fn fn, float& bound) {
    if (node->fn != fn || nodes[node->b].fn != Fn::kConstant) return;
    bound = nodes[node->b].constant;
    node = &nodes[node->a];
  };
  if (node->fn == Fn::kRelu) {
    bounds.low = 0;
    node = &nodes[node->a];
  } else {
    take(Fn::kMaximum, bounds.low);
  }
  take(Fn::kMinimum, bounds.high);
  return bounds;
}

std::optional<Ending> match_ending(const Program& program, const Op& op, const View& y) {
  const MapOp* map = op.as<MapOp>();
  const auto is_like_y = [&](const View& view) {
    return !view.is_index() && view.shape == y.shape && view.strides == y.strides &&
           program.buffers[view.buffer].dtype == DType::kF32;
  };
  if (map == nullptr || map->reduced_axes != 0 || op.outputs.size() != 1 || !is_like_y(op.outputs[0])) return {};
  const Buffer& stored = program.buffers[op.outputs[0].buffer];
  if (stored.storage != Storage::kTemporary || stored.count != y.shape.count()) return {};

  const Expression& nodes = map->nodes;
  const Node* node = &nodes[map->results[0].node];
  Ending ending{.bounds = take_bounds(nodes, node)};
  const auto is_load = [&](int index) { return nodes[index].fn == Fn::kLoad; };
  if (node->fn != Fn::kAdd || std::isnan(ending.bounds.low) || std::isnan(ending.bounds.high)) return {};
  if (is_load(node->a) != is_load(node->b)) {
    ending.residual = op.inputs[nodes[is_load(node->a) ? node->a : node->b].slot];
    node = &nodes[is_load(node->a) ? node->b : node->a];
    if (!is_like_y(*ending.residual) || ending.residual->buffer == y.buffer) return {};
  }
  if (node->fn != Fn::kAdd || !is_load(node->a) || !is_load(node->b) || op.inputs[nodes[node->a].slot] != y) return {};
  const std::optional<View> bias = as_bias(program, op.inputs[nodes[node->b].slot], 1);
  if (!bias) return {};
  ending.bias = *bias;
  return ending;
}

}  // namespace

void fuse_residuals(Program& program) {
  const std::vector<int> only_reader = only_readers(program);
  std::vector<int> last_writer(program.buffers.size(), -1);
  for (int at = 0; at < std::ssize(program.ops); ++at) {
    for (const View& view : program.ops[at].outputs) last_writer[view.buffer] = at;
  }
  for (int at = 0; at < std::ssize(program.ops); ++at) {
    Op& op = program.ops[at];
    auto* convolution = op.as<ConvolutionOp>();
    if (convolution == nullptr || convolution->kind != ConvolutionOp::Kind::kForward || op.inputs.size() != 2) continue;
    const int reader = only_reader[op.outputs[0].buffer];
    if (reader < 0 || program.buffers[op.outputs[0].buffer].dtype != DType::kF32) continue;
    const std::optional<Ending> ending = match_ending(program, program.ops[reader], op.outputs[0]);
    if (!ending || (ending->residual && last_writer[ending->residual->buffer] >= at)) continue;
    op.inputs.push_back(ending->bias);
    if (ending->residual) op.inputs.push_back(*ending->residual);
    convolution->bounds = ending->bounds;
    op.outputs = std::exchange(program.ops[reader].outputs, {});
    last_writer[op.outputs[0].buffer] = at;
  }
  std::erase_if(program.ops, [](const Op& op) { return op.as<MapOp>() != nullptr && op.outputs.empty(); });
}

}  // namespace cortado
