#include "backends/cuda/hopper/draft.h"

#include <algorithm>

#include "backends/cuda/hopper/parts.h"

namespace cortado::cuda::hopper {
namespace {

bool is_covered(const kernels::ConvolutionOperands& c) {
  constexpr int kLargestFilter = 11;
  const auto is_plain = [](const kernels::ConvolutionOperands::Axis& axis) {
    return axis.stride == 1 && axis.dilation == 1 && axis.kernel <= kLargestFilter;
  };
  // The copy engine moves whole vectors.
  const auto has_vectors = [&](const void* images, int channels) {
    return reinterpret_cast<uintptr_t>(images) % 16 == 0 && channels * size_of(c.dtype) % 16 == 0;
  };
  return c.rank == 2 && c.groups == 1 && c.taps > 1 && c.images > 0 && std::all_of(c.axes, c.axes + 2, is_plain) &&
         has_vectors(c.x, c.x_channels) && has_vectors(c.y, c.y_channels);
}

}  // namespace

Prospect prospect_of(const kernels::ConvolutionOperands& c) {
  const double flops = 2.0 * c.images * c.y_places * c.taps * c.x_channels * c.y_channels;
  if (flops < 2e8) return Prospect::kPoor;
  const bool is_weight_gradient = c.kind == ConvolutionOp::Kind::kWeightGradient;
  const int narrowest = std::min(c.x_channels, c.y_channels);
  const bool fills_tiles = c.axes[0].y >= kTileWidth - 1 && c.axes[1].y >= kTileWidth - 1;
  const bool starves_cudnn = narrowest <= kGroupChannels || (is_weight_gradient && c.dtype == DType::kF32);
  return flops >= 1e10 && fills_tiles && starves_cudnn ? Prospect::kGood : Prospect::kWorthTiming;
}

std::optional<Draft> draft_for(const kernels::ConvolutionOperands& c, const Resources& resources) {
  if (!is_covered(c)) return std::nullopt;
  return c.kind == ConvolutionOp::Kind::kWeightGradient ? draft_weight_gradient(c, resources)
                                                        : draft_convolution(c, resources);
}

}  // namespace cortado::cuda::hopper
