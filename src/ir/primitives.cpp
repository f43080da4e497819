#include "ir/primitives.h"

#include "cortado/error.h"
#include "ir/narrow_side.h"

namespace cortado {
namespace {

// Activations stay narrow. Parameters, their gradients and their updates never become so.
DType result_type(Builder& builder, const std::vector<Value>& inputs, const Shape& domain) {
  if (builder.stage() == Stage::kUpdate) return DType::kF32;
  DType type = DType::kF32;
  for (const Value input : inputs) {
    const View& view = builder.view(input);
    if (view.is_index() || view.footprint() != domain.count()) continue;
    const Buffer& buffer = builder.buffer(view.buffer);
    if (buffer.storage == Storage::kState || buffer.is_gradient) return DType::kF32;
    if (is_narrow(buffer.dtype)) type = buffer.dtype;
  }
  return type;
}

AxisOrder result_order(Builder& builder, const std::vector<Value>& inputs, const Shape& domain) {
  const View* largest = nullptr;
  for (const Value input : inputs) {
    const View& view = builder.view(input);
    if (!view.is_index() && (largest == nullptr || view.footprint() > largest->footprint())) largest = &view;
  }
  const AxisOrder fallback = default_order(domain.rank());
  return largest == nullptr ? fallback : broadcast_view(*largest, domain).order(fallback);
}

}  // namespace

AxisOrder default_order(int rank) { return rank >= 4 ? channels_last(rank) : row_major(rank); }

DType float_type(Value value) {
  const DType type = value.builder().dtype(value);
  return is_narrow(type) ? type : DType::kF32;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.rank() < b.rank()) return broadcast_shapes(b, a);
  detail::PerAxis dims(a.dims());
  for (int axis = 0; axis < b.rank(); ++axis) {
    int64_t& size = dims[axis + a.rank() - b.rank()];
    if (size == 1) size = b[axis];
    if (b[axis] != 1 && b[axis] != size) throw UserError("shapes {} and {} do not match", a.to_string(), b.to_string());
  }
  return Shape(dims);
}

Value compact(Value value) {
  View view = value.builder().view(value);
  if (view.footprint() == view.shape.count()) return value;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.strides[axis] == 0) view.shape = view.shape.with(axis, 1);
  }
  return value.builder().wrap(std::move(view));
}

Value pointwise(Fn fn, const std::vector<Operand>& operands) {
  if (fn == Fn::kSubtract && operands[0].value && operands[1].value) {
    if (const Value centred = narrow_side::difference(operands[0].value, operands[1].value)) return centred;
  }
  MapOp map;
  Shape shape;
  std::vector<Value> inputs;
  std::string identity = name_of(fn);
  for (const Operand& operand : operands) {
    if (operand.value) {
      shape = broadcast_shapes(shape, operand.value.shape());
      map.nodes.push_back({.fn = Fn::kLoad, .slot = static_cast<int>(inputs.size())});
      inputs.push_back(operand.value);
      identity += " _";
    } else {
      map.nodes.push_back({.fn = Fn::kConstant, .constant = operand.number});
      identity += fmt::format(" {}", operand.number);
    }
  }
  CORTADO_ASSERT(!inputs.empty());
  // Only what varies is computed; the result is broadcast along the rest.
  for (Value& input : inputs) {
    input = compact(broadcast(input, shape));
    map.domain = broadcast_shapes(map.domain, input.shape());
  }
  const int count = static_cast<int>(operands.size());
  map.nodes.push_back({.fn = fn, .a = 0, .b = count > 1 ? 1 : -1, .c = count > 2 ? 2 : -1});
  map.results = {{count}};

  Builder& builder = inputs[0].builder();
  const Builder::OutputSpec output{map.domain, result_type(builder, inputs, map.domain),
                                   result_order(builder, inputs, map.domain)};
  return broadcast(builder.emit(std::move(map), identity, inputs, {output})[0], shape);
}

const Op* defining_op(Value value) {
  const Op* op = value.builder().producer(value);
  return op != nullptr && op->outputs[0] == value.builder().view(value) ? op : nullptr;
}

Value without_copies(Value value) {
  const Op* op = defining_op(value);
  const MapOp* map = op != nullptr ? op->as<MapOp>() : nullptr;
  const bool is_copy = map != nullptr && map->reduced_axes == 0 && map->nodes.size() == 1 && op->inputs.size() == 1;
  return is_copy ? without_copies(value.builder().wrap(op->inputs[0])) : value;
}

std::string join(const std::vector<int64_t>& numbers) {
  std::string text;
  for (const int64_t number : numbers) text += std::to_string(number) + ',';
  return text;
}

}  // namespace cortado
