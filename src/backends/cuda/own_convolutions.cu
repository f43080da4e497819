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

std::optional<Launch> prepare_depthwise_convolution(const ConvolutionOp& convolution, const Operands& operands) {
  const kernels::ConvolutionOperands p = kernel_operands(convolution, operands.op, operands.bound);
  return kernels::launch_depthwise(p, operands.scratch, GpuDevice(operands));
}

}  // namespace cortado::cuda
