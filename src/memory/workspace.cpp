#include "memory/workspace.h"

#include <algorithm>

#include "ir/attention_ops.h"
#include "ir/convolution_operands.h"
#include "ir/graph_ops.h"
#include "ir/recurrent_ops.h"
#include "ir/selection_ops.h"
#include "memory/cpu_workspace.h"

namespace cortado {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;

int64_t reduced_count(const MapOp& map) {
  int64_t count = 1;
  for (int axis = 0; axis < map.domain.rank(); ++axis) {
    if (((map.reduced_axes >> axis) & 1) != 0) count *= map.domain[axis];
  }
  return count;
}

int64_t gpu_reduction_bytes(const MapOp& map) {
  const int64_t splits = most_reduction_splits(map);
  if (splits == 1) return 0;
  // A mean or a variance is merged as two doubles.
  int64_t bytes_per_place = 0;
  for (const MapOp::Result& result : map.results) {
    if (result.reduction == Reduction::kNone) continue;
    bytes_per_place += result.reduction == Reduction::kMean || result.reduction == Reduction::kVariance ? 16 : 4;
  }
  return splits * (map.domain.count() / reduced_count(map)) * bytes_per_place;
}

int64_t gpu_convolution_bytes(const Program& program, const Op& op) {
  const auto [x, weights, y] = convolution_operands(op);
  const ConvolutionOp& convolution = *op.as<ConvolutionOp>();
  const int64_t element = size_of(program.buffers[x.buffer].dtype);
  const int64_t images = program.bytes_of(x) + program.bytes_of(y);
  int64_t bytes = std::min(kUsualConvolutionBytes, kMiB + 4 * (images + program.bytes_of(weights)));
  // Large images fill the card without splitting any sum. That leaves the weights to rearrange, and an epilogue's sums
  // for each image. The test leaves the batch size out, so that a smaller batch never needs more.
  const bool has_large_images =
      element == 2 && x.shape.rank() == 4 && images >= 2 * x.shape[0] * program.bytes_of(weights);
  if (has_large_images && convolution.kind != ConvolutionOp::Kind::kWeightGradient) {
    bytes = std::min(bytes, 4 * kMiB + 2 * program.bytes_of(weights) + 16 * op.outputs[0].shape.count(0, 2));
  }
  // A weight gradient is summed from several float copies.
  if (convolution.kind == ConvolutionOp::Kind::kWeightGradient) bytes = std::max(bytes, 8 * weights.shape.count());
  // The kernels for the largest depthwise filters work on copies of both images.
  constexpr int64_t kLeastTapsForCopies = 256;
  const bool wants_copies = element == 2 && weights.shape.count(2, weights.shape.rank()) >= kLeastTapsForCopies &&
                            std::ranges::max(convolution.geometry.stride) <= 2;
  if (weights.shape[1] == 1 && convolution.geometry.groups > 1) return wants_copies ? bytes + images : bytes;

  // The good engines for large filters in float, and most that do without tensor cores, rearrange their operands.
  const bool has_large_filter = element == 4 && weights.shape.count(2, weights.shape.rank()) > 25;
  if (has_large_filter || program.target.precision == Precision::kFp32) {
    return bytes + (convolution.kind == ConvolutionOp::Kind::kWeightGradient ? images : program.bytes_of(op.inputs[0]));
  }
  // Channels that do not fill whole vectors are padded in a copy.
  const int64_t vector = 16 / element;
  for (const View* image : {&x, &y}) {
    const int64_t channels = image->shape[1];
    if (channels % vector != 0) bytes += program.bytes_of(*image) / channels * (channels / vector + 1) * vector;
  }
  return bytes;
}

int64_t workspace_bytes(const Program& program, const Op& op) {
  const bool gpu = program.target.gpu;
  if (op.as<ConvolutionOp>() != nullptr) {
    return gpu ? gpu_convolution_bytes(program, op) : cpu_convolution_bytes(program, op);
  }
  if (op.as<MatmulOp>() != nullptr) return gpu ? std::min(4 * kMiB, 1024 + 4 * cost_of(program, op).bytes) : 0;
  if (op.as<SelectionOp>() != nullptr) return selection_workspace_bytes(op);
  if (op.as<SegmentOp>() != nullptr) return SegmentChunks(op).partial_bytes();
  if (op.as<RecurrenceOp>() != nullptr) return RecurrenceWorkspace(op, gpu).bytes;
  if (op.as<AttentionOp>() != nullptr) return AttentionSizes(op).workspace_bytes(gpu);
  if (const auto* map = op.as<MapOp>()) return gpu ? gpu_reduction_bytes(*map) : 0;
  return 0;
}

}  // namespace

int64_t most_reduction_splits(const MapOp& map) {
  const int64_t reduced = reduced_count(map);
  const int64_t places = map.domain.count() / reduced;
  // Enough to fill a large card, while the partial results stay a small part of what is read.
  return std::clamp<int64_t>(std::min({(int64_t{1} << 17) / places, reduced / 64, map.domain.count() / 8192}), 1, 1024);
}

void add_workspaces(Program& program) {
  for (Op& op : program.ops) {
    const int64_t bytes = workspace_bytes(program, op);
    if (bytes > 0) op.workspace = program.add_buffer({Storage::kWorkspace, DType::kU8, bytes, "", op.layer});
  }
}

int64_t least_workspace_bytes(const Program& program, const Op& op) {
  const int64_t bytes = op.workspace == kNoBuffer ? 0 : program.buffers[op.workspace].count;
  if (op.as<ConvolutionOp>() == nullptr) return bytes;
  return std::min(bytes, program.target.gpu ? kUsualConvolutionBytes : least_cpu_convolution_bytes(program, op));
}

}  // namespace cortado
