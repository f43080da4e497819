#include "memory/cpu_workspace.h"

#include <algorithm>

#include "ir/convolution_operands.h"
#include "ir/direct_method.h"

namespace cortado {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

bool all_ones(const std::vector<int64_t>& numbers) {
  return std::all_of(numbers.begin(), numbers.end(), [](int64_t number) { return number == 1; });
}

int64_t widest_kernel(const Shape& weights) {
  int64_t widest = 1;
  for (int axis = 2; axis < weights.rank(); ++axis) widest = std::max(widest, weights[axis]);
  return widest;
}

// Whether oneDNN may first copy windows of an image into a matrix. It does for a strided 1 x 1 filter, and wherever its
// direct kernels for AVX2 or AVX-512 do not apply.
bool may_gather_windows(const ConvolutionOp& convolution, const Shape& weights) {
  constexpr int64_t kVector = 8, kWidestPlainKernel = 7, kWidestUnpaddedKernel = 13;
  const ConvolutionGeometry& geometry = convolution.geometry;
  const bool data_gradient = convolution.kind == ConvolutionOp::Kind::kDataGradient;
  const int axes = weights.rank() - 2;
  if (!(axes == 2 || (axes == 3 && data_gradient)) || !all_ones(geometry.dilation)) return true;
  const int64_t widest = widest_kernel(weights);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t kernel = weights[2 + axis], stride = geometry.stride[axis], pad = geometry.pad[axis];
    if (stride > kernel || 2 * pad >= kernel) return true;
    if (widest > (pad > 0 || data_gradient ? kWidestPlainKernel : kWidestUnpaddedKernel)) return true;
    if (data_gradient && (stride != geometry.stride[0] || stride > (axes == 2 ? 2 : 1))) return true;
  }
  const bool whole_vectors = weights[1] % kVector == 0 && weights[0] / geometry.groups % kVector == 0;
  return !whole_vectors && (geometry.groups > 1 || data_gradient);
}

// Whether oneDNN may lack a kernel for this depthwise filter, and pad each group to a block of 16 x 16 channels.
bool may_pad_groups(const ConvolutionOp& convolution, const Shape& weights) {
  const bool weight_gradient = convolution.kind == ConvolutionOp::Kind::kWeightGradient;
  return weights.rank() == 5 ||
         (widest_kernel(weights) > 3 && (weight_gradient || !all_ones(convolution.geometry.dilation)));
}

// With fewer channels or tiles, the transforms cost what the products save.
constexpr int64_t kLeastChannels = 32, kLeastTiles = 48;

// The tiles that Winograd's method would take, or 0 if it does not suit the convolution at any batch size.
int64_t winograd_tiles(const Program& program, const Op& op) {
  const ConvolutionOp& convolution = *op.as<ConvolutionOp>();
  const ConvolutionGeometry& geometry = convolution.geometry;
  const auto [x, weights, y] = convolution_operands(op);
  const Shape& w = weights.shape;
  if (!program.target.optimize || w.rank() != 4 || w[2] != w[3] || (w[2] != 3 && w[2] != 5) ||
      !all_ones(geometry.stride) || !all_ones(geometry.dilation) ||
      std::min(w[0] / geometry.groups, w[1]) < kLeastChannels) {
    return 0;
  }
  const Shape& tiled = (convolution.kind == ConvolutionOp::Kind::kDataGradient ? x : y).shape;
  const int64_t step = WinogradPlan::kSide + 1 - w[2];
  const int64_t tiles = tiled[0] * divide_up(tiled[2], step) * divide_up(tiled[3], step);
  const bool saves = tiles * WinogradPlan::kPoints * 4 <= y.shape.count() / w[0] * w[2] * w[3] * 3;
  return saves ? tiles : 0;
}

WinogradPlan winograd_with_batch(const Op& op, int64_t batch) {
  const auto [x, weights, y] = convolution_operands(op);
  const Shape& w = weights.shape;
  // An odd number of cache lines, so that the 36 matrices do not compete for the same sets.
  const auto pitch = [](int64_t floats) { return (divide_up(floats, 16) | 1) * 16; };
  return {batch, pitch(w[0] * w[1]), pitch(batch * x.shape[1]), pitch(batch * w[0])};
}

WinogradPlan fastest_winograd(const Op& op, int64_t tiles) {
  // A batch should stay in the last-level cache, and still make products of a good size.
  constexpr int64_t kBatchBytes = 4 * kMiB, kLeastBatch = 128;
  const auto [x, weights, y] = convolution_operands(op);
  const int64_t tile_bytes = int64_t{4} * WinogradPlan::kPoints * (x.shape[1] + weights.shape[0]);
  const int64_t most = std::max(kLeastBatch, kBatchBytes / tile_bytes);
  return winograd_with_batch(op, divide_up(tiles, divide_up(tiles, most)));
}

WinogradPlan smallest_winograd(const Op& op, int64_t tiles) {
  return winograd_with_batch(op, std::min(tiles, kLeastTiles));
}

int64_t onednn_bytes(const Op& op) {
  const ConvolutionOp& convolution = *op.as<ConvolutionOp>();
  const ConvolutionGeometry& geometry = convolution.geometry;
  const auto [x, weights, y] = convolution_operands(op);
  const int rank = weights.shape.rank();
  const int64_t filters = weights.shape[0] / geometry.groups, depth = weights.shape[1];
  const int64_t taps = weights.shape.count(2, rank);
  const bool depthwise = filters == 1 && depth == 1;

  // oneDNN wants the weights in blocks of 16 channels, and sums a weight gradient from several copies.
  const auto padded = [](int64_t channels) { return divide_up(channels, 16) * 16; };
  const int64_t blocked = depthwise ? padded(geometry.groups) : geometry.groups * padded(filters) * padded(depth);
  const bool gathers = may_gather_windows(convolution, weights.shape);
  const int64_t copies = convolution.kind != ConvolutionOp::Kind::kWeightGradient ? 1 : gathers ? 5 : 3;
  const int64_t padded_groups = depthwise && may_pad_groups(convolution, weights.shape) ? geometry.groups * 16 * 16 : 0;
  // Of a volume it gathers one slice at a time, except for the data gradient.
  const bool by_slice = rank == 5 && taps > 1 && convolution.kind != ConvolutionOp::Kind::kDataGradient;
  const int64_t windows = y.shape.count(by_slice ? 3 : 2, rank);
  // A group's part of an image and its windows, for two threads. Where there is no room for all threads, fewer run.
  const int64_t image = x.shape.count(2, rank) * depth + windows * (taps == 1 ? padded(depth) : taps * depth);
  const int64_t gathered = gathers ? std::min<int64_t>(x.shape[0], 2) * image : 0;
  return kMiB + 4 * (std::max(copies * blocked, padded_groups) * taps + gathered);
}

// Without Winograd's method.
int64_t usual_bytes(const Program& program, const Op& op) { return runs_directly(program, op) ? 0 : onednn_bytes(op); }

}  // namespace

bool runs_directly(const Program& program, const Op& op) {
  const ConvolutionOp& convolution = *op.as<ConvolutionOp>();
  if (convolution.kind == ConvolutionOp::Kind::kDataGradient) return false;
  const auto suits =
      convolution.kind == ConvolutionOp::Kind::kForward ? suits_direct_method : suits_direct_weight_gradient;
  return suits(program.target, convolution_operands(op).weights.shape, convolution.geometry);
}

std::optional<WinogradPlan> plan_winograd(const Program& program, const Op& op) {
  const int64_t tiles = winograd_tiles(program, op);
  if (tiles == 0) return std::nullopt;
  const int64_t room = op.workspace == kNoBuffer ? INT64_MAX : program.buffers[op.workspace].count;
  const WinogradPlan fastest = fastest_winograd(op, tiles);
  if (tiles >= kLeastTiles && fastest.bytes() <= room) return fastest;
  if (usual_bytes(program, op) <= room) return std::nullopt;
  return smallest_winograd(op, tiles);
}

int64_t cpu_convolution_bytes(const Program& program, const Op& op) {
  const int64_t tiles = winograd_tiles(program, op);
  return tiles >= kLeastTiles ? fastest_winograd(op, tiles).bytes() : usual_bytes(program, op);
}

int64_t least_cpu_convolution_bytes(const Program& program, const Op& op) {
  const int64_t tiles = winograd_tiles(program, op);
  const int64_t usual = usual_bytes(program, op);
  return tiles > 0 ? std::min(smallest_winograd(op, tiles).bytes(), usual) : usual;
}

}  // namespace cortado
