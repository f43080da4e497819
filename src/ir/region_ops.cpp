#include "ir/region_ops.h"

#include <vector>

#include "cortado/error.h"
#include "ir/builder.h"
#include "ir/primitives.h"

namespace cortado {
namespace {

using Kind = RegionPoolOp::Kind;

std::vector<Value> operands(Value images, const Regions& regions) {
  Builder& builder = images.builder();
  CORTADO_ASSERT(images.shape().rank() == 4);
  std::vector<Value> inputs{builder.dense(images, channels_last(4), float_type(images))};
  for (const Value table : {regions.images, regions.rows, regions.columns}) {
    inputs.push_back(builder.dense(table, row_major(table.shape().rank()), DType::kF32));
  }
  return inputs;
}

std::vector<Value> emit(const RegionPoolOp& op, const std::vector<Value>& inputs, const Shape& shape) {
  std::vector<Builder::OutputSpec> outputs{{shape, float_type(inputs[0]), channels_last(4)}};
  if (op.kind == Kind::kMax && !op.gradient) outputs.push_back({shape, DType::kI32, channels_last(4)});
  const std::string identity =
      fmt::format("regions {} {} {}", static_cast<int>(op.kind), op.gradient, shape.to_string());
  return inputs[0].builder().emit(op, identity, inputs, outputs);
}

}  // namespace

PooledRegions pool_regions(Value x, const Regions& regions) {
  const int64_t height = regions.rows.shape()[1], width = regions.columns.shape()[1];
  const int64_t channels = x.shape()[1] / (regions.kind == Kind::kPositionSensitiveMean ? height * width : 1);
  const std::vector<Value> results =
      emit({regions.kind, false}, operands(x, regions), {regions.images.shape()[0], channels, height, width});
  return {results[0], results.size() > 1 ? results[1] : Value()};
}

Value pool_regions_gradient(Value dy, Value places, const Shape& x_shape, const Regions& regions) {
  std::vector<Value> inputs = operands(dy, regions);
  if (regions.kind == Kind::kMax) inputs.push_back(dy.builder().dense(places, channels_last(4), DType::kI32));
  return emit({regions.kind, true}, inputs, x_shape)[0];
}

}  // namespace cortado
