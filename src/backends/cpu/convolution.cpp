#include <glog/logging.h>

#include "backends/cpu/depthwise_weight_gradient.h"
#include "backends/cpu/forward_convolution.h"
#include "backends/cpu/host_device.h"
#include "backends/cpu/onednn_convolution.h"
#include "backends/cpu/winograd.h"
#include "backends/kernel_operands.h"
#include "cortado/error.h"
#include "ir/convolution_operands.h"
#include "ir/direct_method.h"

namespace cortado::cpu {
namespace {

void finish_values(const ConvolutionEnd& end, float* y, int64_t begin, int64_t stop) {
  const ConvolutionEnd own = end;
  CORTADO_INDEPENDENT_ITERATIONS
  for (int64_t i = begin; i < stop; ++i) {
    float value = y[i];
    own.apply(value, i);
    y[i] = value;
  }
  own.activate(y + begin, stop - begin);
}

// For the methods that cannot do this themselves. oneDNN's own ReLU would turn NaN into 0, and so hide it from the
// loss.
Task followed_by(const Task& task, const ConvolutionEnd& end, const kernels::ConvolutionOperands& p) {
  if (end.does_nothing()) return task;
  const int64_t count = int64_t{p.images} * p.y_places * p.y_channels;
  return {[convolve = task.run, finish = vectorised<&finish_values>(), end, y = static_cast<float*>(p.y), count] {
            convolve();
            parallel_for(count, count, [&](int64_t begin, int64_t stop) { finish(end, y, begin, stop); });
          },
          task.kernel};
}

}  // namespace

Task prepare(const ConvolutionOp& convolution, const Operands& operands) {
  const Program& program = operands.bound.program();
  const Op& op = operands.op;
  const kernels::ConvolutionOperands p = kernel_operands(convolution, op, operands.bound);
  CORTADO_ASSERT(p.dtype == DType::kF32 && p.result_type == DType::kF32);
  const View& weights = convolution_operands(op).weights;
  const bool row_major_weights = weights.shape[1] > 1 && weights.strides[1] > 1;
  const ConvolutionEnd after_relu = {
      op.inputs.size() > 3 ? reinterpret_cast<const float*>(operands.bound.address(op.inputs[3])) : nullptr,
      convolution.bounds, convolution.swish};
  const ConvolutionEnd end = p.relu ? ConvolutionEnd{.bounds = {.low = 0}} : after_relu;

  if (const auto plan = plan_winograd(program, op)) {
    return followed_by(prepare_winograd_convolution(p, row_major_weights, *plan, operands.scratch), after_relu, p);
  }
  if (runs_directly(program, op)) {
    if (p.kind == ConvolutionOp::Kind::kWeightGradient) return prepare_depthwise_weight_gradient(p);
    return is_depthwise(weights.shape, convolution.geometry) ? prepare_depthwise_convolution(p, end)
                                                             : prepare_direct_convolution(p, row_major_weights, end);
  }
  if (!trips_onednn(p)) {
    if (std::optional<Task> task = prepare_onednn_convolution(p, operands.scratch)) return followed_by(*task, end, p);
    LOG(WARNING) << "oneDNN declines the " << op_name(op) << " of layer " << program.layer_name(op.layer)
                 << ", so it runs on a slow kernel";
  }
  return followed_by(prepare_plain_convolution(convolution, operands), after_relu, p);
}

Task prepare_plain_convolution(const ConvolutionOp& convolution, const Operands& operands) {
  const kernels::PlainConvolution kernel{kernel_operands(convolution, operands.op, operands.bound)};
  return HostDevice(cost_of(operands.bound.program(), operands.op).flops).launch("plain", kernel);
}

}  // namespace cortado::cpu
