#include <glog/logging.h>

#include <algorithm>

#include "backends/cpu/host_device.h"
#include "backends/cpu/onednn_convolution.h"
#include "backends/cpu/winograd.h"
#include "backends/kernel_operands.h"
#include "cortado/error.h"

namespace cortado::cpu {
namespace {

// For the weight gradient of a strided 1 x 1 filter with fewer channels than a vector holds, oneDNN writes past its
// scratchpad: https://github.com/uxlfoundation/oneDNN/issues/6035
bool trips_onednn(const kernels::ConvolutionOperands& p) {
  constexpr int kWidestVector = 16;
  return p.kind == ConvolutionOp::Kind::kWeightGradient && p.taps == 1 && p.x_channels / p.groups < kWidestVector &&
         std::any_of(p.axes, p.axes + p.rank, [](const auto& axis) { return axis.stride > 1; });
}

}  // namespace

Task prepare(const ConvolutionOp& convolution, const Operands& operands) {
  const kernels::ConvolutionOperands p = kernel_operands(convolution, operands.op, operands.bound);
  CORTADO_ASSERT(p.dtype == DType::kF32 && p.result_type == DType::kF32);
  if (const auto plan = plan_winograd(operands.bound.program(), operands.op)) {
    return prepare_winograd_convolution(p, *plan, operands.scratch);
  }
  if (trips_onednn(p)) return prepare_plain_convolution(convolution, operands);
  if (std::optional<Task> task = prepare_onednn_convolution(p, operands.scratch)) return *task;
  LOG(WARNING) << "oneDNN declines the " << op_name(operands.op) << " of layer "
               << operands.bound.program().layer_name(operands.op.layer) << ", so it runs on a slow kernel";
  return prepare_plain_convolution(convolution, operands);
}

Task prepare_plain_convolution(const ConvolutionOp& convolution, const Operands& operands) {
  const kernels::PlainConvolution kernel{kernel_operands(convolution, operands.op, operands.bound)};
  return HostDevice(cost_of(operands.bound.program(), operands.op).flops).launch("plain", kernel);
}

}  // namespace cortado::cpu
