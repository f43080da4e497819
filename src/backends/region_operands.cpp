#include "backends/region_operands.h"

namespace cortado {

kernels::RegionOperands region_operands(const Op& op, const BoundPlan& bound) {
  const RegionPoolOp& pool = *op.as<RegionPoolOp>();
  const auto images = [&](const View& view) {
    const auto size = [&](int axis) { return static_cast<int>(view.shape[axis]); };
    return kernels::Images{bound.address(view), size(0), size(2), size(3), size(1)};
  };
  const auto table = [&](int input) { return reinterpret_cast<const float*>(bound.address(op.inputs[input])); };

  kernels::RegionOperands p;
  p.op = pool;
  p.map = images(pool.gradient ? op.outputs[0] : op.inputs[0]);
  p.pooled = images(pool.gradient ? op.inputs[0] : op.outputs[0]);
  if (pool.gradient ? op.inputs.size() > 4 : op.outputs.size() > 1) {
    p.places = reinterpret_cast<int32_t*>(bound.address(pool.gradient ? op.inputs[4] : op.outputs[1]));
  }
  p.images = table(1);
  p.rows = {table(2), p.pooled.height, p.map.height};
  p.columns = {table(3), p.pooled.width, p.map.width};
  return p;
}

}  // namespace cortado
