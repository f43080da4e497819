// The host's side of outer_products.cuh.
#include "backends/cuda/hopper/outer_products.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/cuda/hopper/outer_products_arguments.h"
#include "backends/cuda/hopper/parts.h"

namespace cortado::cuda::hopper {
namespace {

constexpr const char* kKernels =
#include "hopper_outer_products.inc"
    ;

constexpr int kABlock = kOuterABoxes * kOuterBoxChannels, kBBlock = kOuterBBoxes * kOuterBoxChannels;

bool is_covered(const kernels::ConvolutionOperands& c) {
  const auto is_aligned = [](const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; };
  return c.kind == ConvolutionOp::Kind::kWeightGradient && c.dtype == DType::kF32 && c.taps == 1 && c.groups == 1 &&
         std::all_of(c.axes, c.axes + c.rank, [](const auto& axis) { return axis.pad == 0 && axis.stride == 1; }) &&
         is_aligned(c.x) && is_aligned(c.y) && is_aligned(c.w) && c.x_channels % kOuterBoxChannels == 0 &&
         c.y_channels % kOuterBoxChannels == 0 && std::min(c.x_channels, c.y_channels) > kBBlock / 2 &&
         std::max(c.x_channels, c.y_channels) > kABlock / 2;
}

// As an image with a row for each box of channels, so that one copy brings several boxes.
TensorMap map_of(void* pixels, int count, int channels, int boxes) {
  const int64_t pixel_bytes = int64_t{4} * channels;
  const Images image{static_cast<std::byte*>(pixels),
                     DType::kF32,
                     1,
                     channels / kOuterBoxChannels,
                     count,
                     kOuterBoxChannels,
                     count * pixel_bytes,
                     kLineBytes,
                     pixel_bytes};
  return map_for_boxes(image, {boxes, kOuterPixels, kOuterBoxChannels, true}, Use::kLoads);
}

}  // namespace

std::optional<KernelSource> outer_products_source(const kernels::ConvolutionOperands& c, const Resources& resources) {
  if (!is_covered(c)) return std::nullopt;
  const auto blocks_with = [](int a, int b) { return divide_up(a, kABlock) * divide_up(b, kBBlock); };
  const bool a_is_x = blocks_with(c.x_channels, c.y_channels) <= blocks_with(c.y_channels, c.x_channels);
  OuterProductArguments p{.result = static_cast<float*>(c.w),
                          .a_channels = a_is_x ? c.x_channels : c.y_channels,
                          .b_channels = a_is_x ? c.y_channels : c.x_channels,
                          .chunks = divide_up(c.images * c.y_places, kOuterPixels),
                          .a_is_x = a_is_x};
  const int64_t result_bytes = int64_t{4} * p.a_channels * p.b_channels;
  const int most_splits = static_cast<int>(std::min<int64_t>(p.chunks, resources.scratch_bytes / result_bytes));
  const int splits = p.splits =
      std::max(std::min(resources.multiprocessors / blocks_with(p.a_channels, p.b_channels), most_splits), 1);
  const std::string text = preamble({DType::kF32, kBBlock, kBBlock, false}, {}) + kKernels;
  const auto finish = [=](KernelCompiler& compiler, std::byte* scratch) mutable {
    p.a = map_of(a_is_x ? c.x : c.y, c.images * c.y_places, p.a_channels, kOuterABoxes);
    p.b = map_of(a_is_x ? c.y : c.x, c.images * c.y_places, p.b_channels, kOuterBBoxes);
    p.partials = reinterpret_cast<float*>(scratch);
    const Kernel merge = compiler.get(text, "merge");
    Kernel sum_pixels = compiler.get(text, "sum_pixels");
    sum_pixels.reserve_shared_memory(kOuterSlots * kOuterSlotBytes + kSwizzleAlignment);
    const dim3 grid(divide_up(p.a_channels, kABlock), divide_up(p.b_channels, kBBlock), splits);
    const auto enqueue = [=](cudaStream_t stream) {
      sum_pixels.launch(grid, 3 * kWarpgroupThreads, &p, stream, true);
      if (splits > 1)
        merge.launch(divide_up(p.a_channels * p.b_channels / 4, kOuterMergeThreads), kOuterMergeThreads, &p, stream,
                     true);
    };
    return Launch{enqueue, fmt::format("outer products, {} splits", splits), splits > 1 ? splits * result_bytes : 0};
  };
  return KernelSource{{text}, finish};
}

}  // namespace cortado::cuda::hopper
