#include "backends/kernel_operands.h"

#include "cortado/error.h"
#include "ir/convolution_operands.h"
#include "ir/restated_convolution.h"

namespace cortado {
namespace {

int size(const View& view, int axis) { return static_cast<int>(view.shape[axis]); }
int places(const View& view) { return static_cast<int>(view.shape.count(2, view.shape.rank())); }

kernels::Images images(const View& view, const BoundPlan& bound) {
  return {bound.address(view), size(view, 0), size(view, 2), size(view, 3), size(view, 1)};
}

float* floats(const View& view, const BoundPlan& bound) {
  CORTADO_ASSERT(bound.dtype(view) == DType::kF32);
  return reinterpret_cast<float*>(bound.address(view));
}

}  // namespace

kernels::PoolingOperands kernel_operands(const PoolOp& pool, const Op& op, const BoundPlan& bound) {
  const bool forward = pool.kind == PoolOp::Kind::kMax || pool.kind == PoolOp::Kind::kAverage;
  const std::vector<View>& image_side = forward ? op.inputs : op.outputs;
  const std::vector<View>& pooled_side = forward ? op.outputs : op.inputs;
  CORTADO_ASSERT(bound.dtype(image_side[0]) == bound.dtype(pooled_side[0]));
  return {images(image_side[0], bound), images(pooled_side[0], bound),
          pooled_side.size() > 1 ? images(pooled_side[1], bound) : kernels::Images{}, pool.window,
          forward && op.inputs.size() > 1 ? reinterpret_cast<const float*>(bound.address(op.inputs[1])) : nullptr};
}

kernels::LrnOperands kernel_operands(const LrnOp& lrn, const Op& op, const BoundPlan& bound) {
  const View& x = op.inputs[0];
  return {.x = bound.address(x),
          .dy = lrn.gradient ? bound.address(op.inputs[1]) : nullptr,
          .result = bound.address(op.outputs[0]),
          .dtype = bound.dtype(x),
          .pixels = size(x, 0) * places(x),
          .channels = size(x, 1),
          .window = lrn.window,
          .a = lrn.window.alpha / static_cast<float>(lrn.window.size)};
}

kernels::ScatterRowsOperands kernel_operands(const ScatterAddRowsOp& /*scatter*/, const Op& op,
                                             const BoundPlan& bound) {
  return {.updates = floats(op.inputs[0], bound),
          .index = floats(op.inputs[1], bound),
          .result = floats(op.outputs[0], bound),
          .count = size(op.inputs[0], 0),
          .rows = size(op.outputs[0], 0),
          .width = size(op.outputs[0], 1)};
}

kernels::ScatterPlanes kernel_operands(const ScatterPlanesOp& /*scatter*/, const Op& op, const BoundPlan& bound) {
  const View &values = op.inputs[0], &result = op.outputs[0];
  return {.values = bound.address(values),
          .index = floats(op.inputs[1], bound),
          .result = bound.address(result),
          .values_type = bound.dtype(values),
          .result_type = bound.dtype(result),
          .images = size(values, 0),
          .channels = size(values, 1),
          .count = places(values),
          .places = places(result)};
}

kernels::ConvolutionOperands kernel_operands(const ConvolutionOp& convolution, const Op& op, const BoundPlan& bound) {
  const auto [x, w, y] = convolution_operands(op);
  const ConvolutionGeometry& geometry = convolution.geometry;
  kernels::ConvolutionOperands p = {.kind = convolution.kind,
                                    .x = bound.address(x),
                                    .w = bound.address(w),
                                    .y = bound.address(y),
                                    .dtype = bound.dtype(op.inputs[0]),
                                    .result_type = bound.dtype(op.outputs[0]),
                                    .relu = convolution.relu,
                                    .images = size(x, 0),
                                    .x_channels = size(x, 1),
                                    .y_channels = size(y, 1),
                                    .groups = static_cast<int>(geometry.groups),
                                    .x_places = places(x),
                                    .y_places = places(y),
                                    .taps = places(w),
                                    .rank = x.shape.rank() - 2};
  if (op.inputs.size() > 2) {
    p.bias = bound.address(op.inputs[2]);
    p.bias_type = bound.dtype(op.inputs[2]);
  }
  for (int i = 0; i < p.rank; ++i) {
    p.axes[i] = {.x = size(x, i + 2),
                 .y = size(y, i + 2),
                 .kernel = size(w, i + 2),
                 .stride = static_cast<int>(geometry.stride[i]),
                 .pad = static_cast<int>(geometry.pad[i]),
                 .dilation = static_cast<int>(geometry.dilation[i])};
  }
  return p;
}

kernels::ConvolutionOperands restated_operands(const Op& convolution, const BoundPlan& bound) {
  const Op op = restated_convolution(convolution);
  return kernel_operands(*op.as<ConvolutionOp>(), op, bound);
}

}  // namespace cortado
