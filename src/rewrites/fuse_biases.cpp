#include <optional>
#include <utility>

#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

struct Epilogue {
  View bias;  // [K]
  bool relu = false;
};

// Recognises a MapOp that is y + bias, or the ReLU of that, and that stores it like y.
std::optional<Epilogue> match_epilogue(const Program& program, const Op& op, const View& y) {
  const MapOp* map = op.as<MapOp>();
  if (map == nullptr || map->reduced_axes != 0 || op.inputs.size() != 2 || op.outputs.size() != 1) return std::nullopt;
  const View& result = op.outputs[0];
  const Buffer& stored = program.buffers[result.buffer];
  if (result.shape != y.shape || result.strides != y.strides || stored.count != y.shape.count() ||
      stored.storage != Storage::kTemporary || stored.dtype != program.buffers[y.buffer].dtype) {
    return std::nullopt;
  }

  const Node* node = &map->nodes[map->results[0].node];
  const bool relu = node->fn == Fn::kRelu;
  if (relu) node = &map->nodes[node->a];
  if (node->fn != Fn::kAdd || map->nodes[node->a].fn != Fn::kLoad || map->nodes[node->b].fn != Fn::kLoad) {
    return std::nullopt;
  }
  const View& bias = op.inputs[map->nodes[node->b].slot];
  if (op.inputs[map->nodes[node->a].slot] != y || bias.is_index() || bias.offset != 0 || bias.strides[1] != 1 ||
      bias.footprint() != y.shape[1] || program.buffers[bias.buffer].storage != Storage::kState) {
    return std::nullopt;
  }
  return Epilogue{dense_view(bias.buffer, {y.shape[1]}, {0}), relu};
}

}  // namespace

void fuse_biases(Program& program) {
  constexpr int kSeveral = -2;
  std::vector<int> only_reader(program.buffers.size(), -1);
  for (int at = 0; at < static_cast<int>(program.ops.size()); ++at) {
    for (const View& view : program.ops[at].inputs) {
      if (!view.is_index()) only_reader[view.buffer] = only_reader[view.buffer] == -1 ? at : kSeveral;
    }
  }

  std::vector<Op> fused;
  for (Op& op : program.ops) {
    if (op.outputs.empty()) continue;
    auto* convolution = op.as<ConvolutionOp>();
    // cuDNN's fused depthwise engines are many times slower than its plain ones.
    const bool is_candidate = convolution != nullptr && convolution->kind == ConvolutionOp::Kind::kForward &&
                              (op.inputs[1].shape[1] > 1 || convolution->geometry.groups == 1);
    const int reader = is_candidate ? only_reader[op.outputs[0].buffer] : -1;
    if (auto epilogue = reader >= 0 ? match_epilogue(program, program.ops[reader], op.outputs[0]) : std::nullopt) {
      const DType type = program.buffers[op.outputs[0].buffer].dtype;
      View bias = epilogue->bias;
      if (type != program.buffers[bias.buffer].dtype) {
        bias.buffer = program.add_buffer({Storage::kTemporary, type, bias.shape.count(), "", op.layer});
        fused.push_back(copy_op(epilogue->bias, bias, op));
      }
      op.inputs.push_back(bias);
      convolution->relu = epilogue->relu;
      op.outputs = std::exchange(program.ops[reader].outputs, {});
    }
    fused.push_back(std::move(op));
  }
  program.ops = std::move(fused);
}

}  // namespace cortado
