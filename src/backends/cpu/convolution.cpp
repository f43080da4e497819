#include <glog/logging.h>

#include "backends/cpu/host_device.h"
#include "backends/cpu/onednn_convolution.h"
#include "backends/cpu/winograd.h"
#include "backends/kernel_operands.h"
#include "cortado/error.h"

namespace cortado::cpu {

Step prepare(const ConvolutionOp& convolution, const Operands& operands) {
  const kernels::ConvolutionOperands p = kernel_operands(convolution, operands.op, operands.bound);
  CORTADO_ASSERT(p.dtype == DType::kF32 && p.result_type == DType::kF32);
  if (const auto plan = plan_winograd(operands.bound.program(), operands.op)) {
    return prepare_winograd_convolution(p, *plan, operands.scratch);
  }
  if (std::optional<Step> step = prepare_onednn_convolution(p, operands.scratch)) return *step;
  LOG(WARNING) << "oneDNN declines the " << op_name(operands.op) << " of layer "
               << operands.bound.program().layer_name(operands.op.layer) << ", so it runs on a slow kernel";
  return prepare_plain_convolution(convolution, operands);
}

Step prepare_plain_convolution(const ConvolutionOp& convolution, const Operands& operands) {
  const kernels::PlainConvolution kernel{kernel_operands(convolution, operands.op, operands.bound)};
  return HostDevice(cost_of(operands.bound.program(), operands.op).flops).launch("plain", kernel);
}

}  // namespace cortado::cpu
