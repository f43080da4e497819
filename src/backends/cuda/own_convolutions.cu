#include "backends/cuda/gpu_device.cuh"
#include "backends/cuda/own_kernels.h"
#include "backends/kernel_operands.h"
#include "kernels/depthwise_launch.h"

namespace cortado::cuda {

Launch prepare_plain_convolution(const ConvolutionOp& convolution, const Operands& operands) {
  const kernels::PlainConvolution kernel{kernel_operands(convolution, operands.op, operands.bound)};
  return GpuDevice(operands).launch("plain", kernel);
}

Launch prepare_columns(const kernels::WriteColumns& kernel, const Operands& operands) {
  return GpuDevice(operands).launch("columns", kernel);
}

Launch prepare_column_sums(const kernels::WriteColumns& part, const Operands& operands) {
  using kernels::Divider;
  const auto& axes = part.axes;
  const int y_places = axes[0].y * axes[1].y * axes[2].y;
  return kernels::with_float_type(operands.dtype(), [&](auto element) {
    const kernels::SumColumns<decltype(element)> kernel{part,
                                                        {Divider(axes[0].x), Divider(axes[1].x), Divider(axes[2].x)},
                                                        part.first_pixel / y_places,
                                                        part.pixels / y_places,
                                                        axes[0].x * axes[1].x * axes[2].x};
    return GpuDevice(operands).launch("column sums", kernel);
  });
}

std::optional<Launch> prepare_depthwise_convolution(const ConvolutionOp& convolution, const Operands& operands) {
  const kernels::ConvolutionOperands p = kernel_operands(convolution, operands.op, operands.bound);
  return kernels::launch_depthwise(p, operands.scratch, GpuDevice(operands));
}

}  // namespace cortado::cuda
