#include "backends/cuda/hopper/kernel_source.h"

#include <algorithm>

#include "backends/cuda/cudnn_weaknesses.h"
#include "backends/cuda/hopper/parts.h"

namespace cortado::cuda::hopper {
namespace {

// Both use the same scratch.
KernelSource one_after_the_other(KernelSource first, KernelSource second) {
  first.texts.insert(first.texts.end(), second.texts.begin(), second.texts.end());
  first.cycles += second.cycles;
  first.blocks = std::max(first.blocks, second.blocks);
  first.finish = [first = std::move(first.finish), second = std::move(second.finish)](KernelCompiler& compiler,
                                                                                      std::byte* scratch) {
    const Launch earlier = first(compiler, scratch), later = second(compiler, scratch);
    return Launch{in_turn({earlier.enqueue, later.enqueue}), earlier.kernel,
                  std::max(earlier.scratch_bytes, later.scratch_bytes)};
  };
  return first;
}

}  // namespace

Suitability suitability_of(const kernels::ConvolutionOperands& c) {
  // What the kernels multiply, zeros and all.
  const int depth = std::max(c.x_channels / c.groups, c.groups > 1 ? kWarpgroupChannels : 0);
  const double flops = 2.0 * c.images * c.y_places * c.taps * depth * c.y_channels;
  const bool starves_cudnn = std::min(depth, c.y_channels) <= kWarpgroupChannels ||
                             (c.kind == ConvolutionOp::Kind::kWeightGradient && c.dtype == DType::kF32);
  const auto* const end = c.axes + c.rank;
  const bool is_strided = std::any_of(c.axes, end, [](const auto& axis) { return axis.stride > 1; });
  const bool is_depthwise = c.groups > 1 && c.groups == c.x_channels;
  const bool is_narrow_or_grouped = c.groups > 1 || c.x_channels <= kWarpgroupChannels / 2 ||
                                    (c.kind == ConvolutionOp::Kind::kDataGradient &&
                                     c.x_channels % kWarpgroupChannels != 0 && c.x_channels < 2 * kWarpgroupChannels);
  const bool has_few_lines = c.rank == 1 && c.images < kTileWidth / 2;
  if (has_few_lines || is_depthwise || flops < 2e8 || (is_strided && !is_narrow_or_grouped)) return Suitability::kPoor;
  const auto fills_tile = [](const auto& axis) { return axis.y / axis.dilation >= kTileWidth - 1; };
  const bool fills_tiles = fills_tile(rows_of(c)) && fills_tile(end[-1]);
  const bool gains_much = (flops >= 1e10 && starves_cudnn) || (flops >= 1e9 && (has_many_taps(c) || c.groups > 1));
  return gains_much && fills_tiles && !is_strided ? Suitability::kGood : Suitability::kWorthTiming;
}

bool may_gain_from_stacked_rows(const kernels::ConvolutionOperands& c) {
  const int channels = c.kind == ConvolutionOp::Kind::kForward        ? c.y_channels
                       : c.kind == ConvolutionOp::Kind::kDataGradient ? c.x_channels
                                                                      : std::max(c.x_channels, c.y_channels);
  const double flops = 2.0 * c.images * c.y_places * c.taps * kWarpgroupChannels * std::max(c.x_channels, c.y_channels);
  return c.rank == 2 && c.groups == 1 && channels <= kWarpgroupChannels / 2 && c.images >= 8 && flops >= 8e9 &&
         c.axes[0].kernel > c.axes[0].stride && c.axes[0].dilation == 1;
}

std::optional<KernelSource> source_for(const kernels::ConvolutionOperands& c, const Resources& resources,
                                       Variant variant) {
  if (variant == Variant::kSplitSums && c.kind == ConvolutionOp::Kind::kWeightGradient) return std::nullopt;
  const auto part_source = [&](const Problem& p) {
    return c.kind == ConvolutionOp::Kind::kWeightGradient
               ? weight_gradient_source(p.with_taps_along_rows(), resources)
               : convolution_source(p, resources, variant == Variant::kSplitSums);
  };
  std::optional<KernelSource> whole;
  for (const Problem& problem : problems_of(c)) {
    std::optional<KernelSource> part =
        part_source(variant == Variant::kStackedRows ? problem.with_stacked_rows() : problem);
    if (!part) return std::nullopt;
    whole = whole ? one_after_the_other(*std::move(whole), *std::move(part)) : *std::move(part);
  }
  return whole;
}

}  // namespace cortado::cuda::hopper
