#include <optional>
#include <utility>

#include "rewrites/biases.h"
#include "rewrites/map_composer.h"
#include "rewrites/rewrites.h"

namespace cortado {
namespace {

struct Epilogue {
  View bias;  // [K]
  bool relu = false;
};

// Recognises a MapOp that is y + a bias along `axis`, or the ReLU of that, and that stores it like y.
std::optional<Epilogue> match_epilogue(const Program& program, const Op& op, const View& y, int axis) {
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
  const std::optional<View> bias = as_bias(program, op.inputs[map->nodes[node->b].slot], axis);
  if (op.inputs[map->nodes[node->a].slot] != y || !bias) return std::nullopt;
  return Epilogue{*bias, relu};
}

std::optional<Epilogue> epilogue_of_convolution(const Program& program, const Op& op, const Op& reader) {
  const ConvolutionOp& convolution = *op.as<ConvolutionOp>();
  // cuDNN's fused depthwise engines are many times slower than its plain ones.
  if (convolution.kind != ConvolutionOp::Kind::kForward ||
      (program.target.gpu && op.inputs[1].shape[1] == 1 && convolution.geometry.groups > 1)) {
    return std::nullopt;
  }
  return match_epilogue(program, reader, op.outputs[0], 1);
}

// Only where it pays, and where cuBLAS has its usual kernels: for a large result in 16 bits, whose rows fill vectors.
std::optional<Epilogue> epilogue_of_product(const Program& program, const Op& op, const Op& reader) {
  constexpr int64_t kLeastBytes = int64_t{1} << 20;
  const View& y = op.outputs[0];
  const Buffer& buffer = program.buffers[y.buffer];
  const MapOp* map = reader.as<MapOp>();
  if (!program.target.fuses_convolutions() || !is_narrow(buffer.dtype) || buffer.storage != Storage::kTemporary ||
      map == nullptr || (buffer.bytes() < kLeastBytes && !program.target.always_fuse) || y.shape[0] > 1 ||
      y.shape[2] % 8 != 0 || op.inputs[0].shape[2] % 8 != 0 || map->domain.count() != buffer.count ||
      map->domain[-1] != y.shape[2]) {
    return std::nullopt;
  }
  // The Map may see the rows along several axes.
  const int rank = map->domain.rank();
  const auto epilogue = match_epilogue(program, reader, dense_view(y.buffer, map->domain, row_major(rank)), rank - 1);
  return epilogue && !epilogue->relu ? epilogue : std::nullopt;
}

}  // namespace

std::optional<View> as_bias(const Program& program, const View& view, int axis) {
  if (view.is_index() || view.offset != 0 || view.strides[axis] != 1 || view.footprint() != view.shape[axis] ||
      program.buffers[view.buffer].storage != Storage::kState) {
    return std::nullopt;
  }
  return dense_view(view.buffer, {view.shape[axis]}, {0});
}

std::vector<int> only_readers(const Program& program) {
  constexpr int kSeveral = -2;
  std::vector<int> only_reader(program.buffers.size(), -1);
  for (int at = 0; at < static_cast<int>(program.ops.size()); ++at) {
    for (const View& view : program.ops[at].inputs) {
      if (!view.is_index()) only_reader[view.buffer] = only_reader[view.buffer] == -1 ? at : kSeveral;
    }
  }
  return only_reader;
}

void fuse_biases(Program& program) {
  const std::vector<int> only_reader = only_readers(program);
  std::vector<Op> fused;
  for (Op& op : program.ops) {
    if (op.outputs.empty()) continue;
    auto* convolution = op.as<ConvolutionOp>();
    const int reader = convolution != nullptr || op.as<MatmulOp>() != nullptr ? only_reader[op.outputs[0].buffer] : -1;
    const auto epilogue_of = convolution != nullptr ? epilogue_of_convolution : epilogue_of_product;
    if (const auto epilogue = reader >= 0 ? epilogue_of(program, op, program.ops[reader]) : std::nullopt) {
      const DType type = program.buffers[op.outputs[0].buffer].dtype;
      View bias = epilogue->bias;
      if (type != program.buffers[bias.buffer].dtype) {
        bias.buffer = program.add_buffer({Storage::kTemporary, type, bias.shape.count(), "", op.layer});
        fused.push_back(copy_op(epilogue->bias, bias, op));
      }
      op.inputs.push_back(bias);
      if (convolution != nullptr) convolution->relu = epilogue->relu;
      const View result = std::exchange(program.ops[reader].outputs, {})[0];
      op.outputs[0].buffer = result.buffer;
      op.outputs[0].offset = result.offset;
    }
    fused.push_back(std::move(op));
  }
  program.ops = std::move(fused);
}

}  // namespace cortado
