#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "kernels/depthwise.h"
#include "kernels/plain_convolution.h"
#include "kernels/upsampling.h"

// Chooses among the kernels of kernels/depthwise.h. Beyond what kernels/grid.h asks, the Device has
//   Launch                                        the type of a ready launch
//   resident_cells<Kernel>()                      how many cells of a kernel it can run at once
//   resident_blocks<Kernel>()                     the same for a block kernel
//   launch_blocks(name, first, second, bytes)     two block kernels in turn, which use that much scratch memory
namespace cortado::kernels {

// All workers get about as many tiles, and run at once.
template <typename Kernel, typename Device>
typename Device::Launch launch_workers(Kernel kernel, const Device& device) {
  const int tiles = static_cast<int>(kernel.tiles.count());
  const int room = greatest(device.template resident_cells<Kernel>() / kernel.grid().groups, 1);
  kernel.workers = divide_up(tiles, divide_up(tiles, room));
  return device.launch("depthwise", kernel);
}

template <typename D, typename Device>
std::optional<typename Device::Launch> launch_depthwise_of_shape(const ConvolutionOperands& c,
                                                                 std::span<std::byte> scratch, const Device& device) {
  if (c.x_channels % D::V != 0 || !Device::can_use(D::V, c.x_channels, c.x, c.w, c.y)) return std::nullopt;
  const DepthwiseOperands p = {{c.x, c.images, c.axes[0].x, c.axes[1].x, c.x_channels},
                               {c.y, c.images, c.axes[0].y, c.axes[1].y, c.y_channels},
                               c.w,
                               c.axes[0].pad,
                               c.axes[1].pad};
  if (c.kind == ConvolutionOp::Kind::kForward) return launch_workers(DepthwiseForward<D>{p}, device);
  if (c.kind == ConvolutionOp::Kind::kDataGradient) return launch_workers(DepthwiseDataGradient<D>{p}, device);

  using Partials = DepthwiseWeightPartials<D>;
  Partials partials{p, reinterpret_cast<float*>(scratch.data())};
  const int64_t part_bytes = int64_t{4} * c.x_channels * c.taps;
  const int64_t room = least<int64_t>(greatest(device.template resident_blocks<Partials>() / partials.slices, 1),
                                      static_cast<int64_t>(scratch.size()) / part_bytes);
  if (room == 0) return std::nullopt;
  const int rounds = divide_up(static_cast<int>(partials.tiles.count()), partials.workers);
  partials.parts = divide_up(rounds, divide_up(rounds, static_cast<int>(room)));
  const DepthwiseWeightTotals totals{partials.partials, c.w, c.result_type, partials.parts, c.taps, D::V,
                                     partials.groups};
  return device.launch_blocks("depthwise", partials, totals, partials.parts * part_bytes);
}

// Nothing unless it is a depthwise 3 x 3 or 5 x 5 convolution at stride 1 or 2, without bias or ReLU, or the
// data gradient of one of any size at a wider stride.
template <typename Device>
std::optional<typename Device::Launch> launch_depthwise(const ConvolutionOperands& c, std::span<std::byte> scratch,
                                                        const Device& device) {
  const int kernel = c.axes[0].kernel, stride = c.axes[0].stride;
  const auto fits = [&](const ConvolutionOperands::Axis& axis) {
    return axis.kernel == kernel && axis.stride == stride && axis.dilation == 1;
  };
  const bool one_type = c.result_type == c.dtype || c.kind == ConvolutionOp::Kind::kWeightGradient;
  if (c.rank != 2 || c.groups != c.x_channels || c.groups != c.y_channels || !fits(c.axes[0]) || !fits(c.axes[1]) ||
      c.bias != nullptr || c.relu || !one_type) {
    return std::nullopt;
  }
  if (stride > 2 && c.kind == ConvolutionOp::Kind::kDataGradient) return launch_upsampling(c, device);
  if ((kernel != 3 && kernel != 5) || stride > 2) return std::nullopt;
  return with_float_type(c.dtype, [&](auto element) {
    using T = decltype(element);
    if (kernel == 3 && stride == 1) return launch_depthwise_of_shape<DepthwiseShape<T, 3, 1>>(c, scratch, device);
    if (kernel == 3) return launch_depthwise_of_shape<DepthwiseShape<T, 3, 2>>(c, scratch, device);
    if (stride == 1) return launch_depthwise_of_shape<DepthwiseShape<T, 5, 1>>(c, scratch, device);
    return launch_depthwise_of_shape<DepthwiseShape<T, 5, 2>>(c, scratch, device);
  });
}

}  // namespace cortado::kernels
