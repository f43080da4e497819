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

// A 1 x 1 filter without stride or padding sees the batch as one row of pixels.
bool is_plain_product(const kernels::ConvolutionOperands& c) {
  return c.taps == 1 &&
         std::all_of(c.axes, c.axes + c.rank, [](const auto& axis) { return axis.pad == 0 && axis.stride == 1; });
}

bool is_covered(const kernels::ConvolutionOperands& c) {
  constexpr int kMostTaps = 128;
  const auto is_aligned = [](const void* address) { return reinterpret_cast<uintptr_t>(address) % 16 == 0; };
  const bool has_covered_axes = is_plain_product(c) || (c.rank <= 2 && c.taps <= kMostTaps &&
                                                        std::all_of(c.axes, c.axes + c.rank, [&](const auto& axis) {
                                                          return axis.stride <= std::min(kLongestStep, axis.x);
                                                        }));
  return c.kind == ConvolutionOp::Kind::kWeightGradient && c.dtype == DType::kF32 && c.groups == 1 &&
         has_covered_axes && is_aligned(c.x) && is_aligned(c.y) && is_aligned(c.w) &&
         c.x_channels % kOuterBoxChannels == 0 && c.y_channels % kOuterBoxChannels == 0 &&
         std::min(c.x_channels, c.y_channels) > kBBlock / 2 &&
         std::max(c.x_channels, c.y_channels) > kABlock / (is_plain_product(c) ? 2 : 4);
}

int64_t chunks_of(const OuterProductArguments& p) {
  return int64_t{divide_up(p.images, p.images_in_chunk)} * divide_up(p.rows.y, p.rows.in_box) *
         divide_up(p.columns.y, p.columns.in_box);
}

// Gives a chunk the columns, rows and images that leave the least of it past their ends.
void lay_out_pixels(const kernels::ConvolutionOperands& c, OuterProductArguments& p) {
  const auto axis = [](const kernels::ConvolutionOperands::Axis& a) -> TapAxis {
    return {a.x, a.y, a.kernel, a.stride, a.pad, a.dilation, 1};
  };
  const bool is_plain = is_plain_product(c);
  p.images = is_plain ? 1 : c.images;
  p.images_in_chunk = kOuterPixels;
  p.rows = axis(is_plain || c.rank == 1 ? kernels::ConvolutionOperands::Axis{} : c.axes[0]);
  p.columns = is_plain ? axis({.x = c.images * c.y_places, .y = c.images * c.y_places}) : axis(c.axes[c.rank - 1]);
  OuterProductArguments each = p;
  for (each.columns.in_box = 1; each.columns.in_box <= kOuterPixels; each.columns.in_box *= 2) {
    for (each.rows.in_box = 1; each.rows.in_box * each.columns.in_box <= kOuterPixels; each.rows.in_box *= 2) {
      each.images_in_chunk = kOuterPixels / each.rows.in_box / each.columns.in_box;
      if (chunks_of(each) <= chunks_of(p)) p = each;
    }
  }
}

// One copy brings several boxes of channels.
TensorMap map_of(const kernels::ConvolutionOperands& c, const OuterProductArguments& p, bool is_x, int boxes) {
  const int channels = is_x ? c.x_channels : c.y_channels;
  const auto axis = [&](const TapAxis& a, int64_t bytes) -> MapAxis {
    return {is_x ? a.x : a.y, bytes, a.in_box, is_x ? a.stride : 1};
  };
  const MapAxis columns = axis(p.columns, int64_t{4} * channels), rows = axis(p.rows, columns.size * columns.bytes);
  return map_for_boxes(static_cast<std::byte*>(is_x ? c.x : c.y), DType::kF32,
                       {{{kOuterBoxChannels, 4, kOuterBoxChannels},
                         columns,
                         rows,
                         {p.images, rows.size * rows.bytes, p.images_in_chunk},
                         {channels / kOuterBoxChannels, kLineBytes, boxes}}},
                       true, Use::kLoads);
}

}  // namespace

std::optional<KernelSource> outer_products_source(const kernels::ConvolutionOperands& c, const Resources& resources) {
  if (!is_covered(c)) return std::nullopt;
  const auto blocks_with = [](int a, int b) { return divide_up(a, kABlock) * divide_up(b, kBBlock); };
  const bool a_is_x = blocks_with(c.x_channels, c.y_channels) <= blocks_with(c.y_channels, c.x_channels);
  OuterProductArguments p{.result = static_cast<float*>(c.w),
                          .a_channels = a_is_x ? c.x_channels : c.y_channels,
                          .b_channels = a_is_x ? c.y_channels : c.x_channels,
                          .a_is_x = a_is_x};
  lay_out_pixels(c, p);
  const int results = c.taps * p.a_channels * p.b_channels;
  const int64_t result_bytes = int64_t{4} * results;
  const int most_splits = static_cast<int>(std::min<int64_t>(chunks_of(p), resources.scratch_bytes / result_bytes));
  const int splits = p.splits =
      std::max(std::min(resources.multiprocessors / c.taps / blocks_with(p.a_channels, p.b_channels), most_splits), 1);
  const std::string text = preamble({DType::kF32, kBBlock, kBBlock, false}, {}) + kKernels;
  const auto finish = [=](KernelCompiler& compiler, std::byte* scratch) mutable {
    p.a = map_of(c, p, a_is_x, kOuterABoxes);
    p.b = map_of(c, p, !a_is_x, kOuterBBoxes);
    p.partials = reinterpret_cast<float*>(scratch);
    const Kernel merge = compiler.get(text, "merge");
    Kernel sum_pixels = compiler.get(text, "sum_pixels");
    sum_pixels.reserve_shared_memory(kOuterSlots * kOuterSlotBytes + kSwizzleAlignment);
    const dim3 grid(divide_up(p.a_channels, kABlock), divide_up(p.b_channels, kBBlock), c.taps * splits);
    const auto enqueue = [=](cudaStream_t stream) {
      sum_pixels.launch(grid, 3 * kWarpgroupThreads, &p, stream, true);
      if (splits > 1) merge.launch(divide_up(results / 4, kOuterMergeThreads), kOuterMergeThreads, &p, stream, true);
    };
    return Launch{enqueue, fmt::format("outer products, {} splits", splits), splits > 1 ? splits * result_bytes : 0};
  };
  return KernelSource{{text}, finish};
}

}  // namespace cortado::cuda::hopper
