#include "ir/builder.h"

#include <algorithm>
#include <numbers>

#include "cortado/error.h"
#include "ir/primitives.h"

namespace cortado {
namespace {

// What cuDNN, cuBLAS and 128-bit accesses ask of an operand's address.
constexpr int64_t kOperandAlignment = 16;

MapOp copy_map(const Shape& shape) { return {shape, {Node{.fn = Fn::kLoad, .slot = 0}}, {{0}}}; }

void check_count(const Shape& shape) {
  if (shape.count() > Shape::kMaxCount) {
    throw UserError("a tensor of shape {} has more than the {} elements that one can hold", shape.to_string(),
                    Shape::kMaxCount)
        .hint("use a smaller batch_size, with iter_size to make up for it");
  }
}

}  // namespace

const Shape& Value::shape() const { return builder().view(*this).shape; }

Builder& Value::builder() const {
  CORTADO_ASSERT(builder_ != nullptr);
  return *builder_;
}

Builder::Builder(std::string program_name, const Target& target) {
  program_.name = std::move(program_name);
  program_.target = target;
}

int Builder::add_layer(std::string name) {
  program_.layers.push_back(std::move(name));
  return static_cast<int>(program_.layers.size()) - 1;
}

void Builder::set_origin(int layer, Stage stage) {
  layer_ = layer;
  stage_ = stage;
}

Value Builder::input(const std::string& name, const TensorSpec& spec) {
  if (const auto known = inputs_.find(name); known != inputs_.end()) return known->second;
  check_count(spec.shape);
  const int rank = spec.shape.rank();
  const BufferId id = program_.add_buffer({Storage::kInput, spec.dtype, spec.shape.count(), name, layer_});
  return inputs_[name] = wrap(dense_view(id, spec.shape, spec.channels_last ? channels_last(rank) : row_major(rank)));
}

void Builder::output(const std::string& name, Value value) {
  emit_copy(value, program_.add_buffer({Storage::kOutput, DType::kF32, value.shape().count(), name, layer_}));
}

BufferId Builder::state_buffer(const std::string& key, int64_t count, StateRole role, DType dtype) {
  const auto [entry, is_new] = state_buffers_.try_emplace(key);
  if (is_new) entry->second = program_.add_buffer({Storage::kState, dtype, count, key, layer_, role});
  CORTADO_ASSERT(buffer(entry->second).count == count && buffer(entry->second).dtype == dtype);
  return entry->second;
}

Value Builder::state(const std::string& key, const Shape& shape, StateRole role, DType dtype) {
  check_count(shape);
  const BufferId id = state_buffer(key, shape.count(), role, dtype);
  if (const auto stored = store_of_.find(id); stored != store_of_.end()) {
    return reshape(stores_[stored->second].value, shape);
  }
  return wrap(dense_view(id, shape, row_major(shape.rank())));
}

// Stores are emitted at the end of the Program, so that every op before them reads the old state. The rewrites move
// them up.
void Builder::store(const std::string& key, Value value, StateRole role) {
  const BufferId id = state_buffer(key, value.shape().count(), role, DType::kF32);
  const bool reads_state = !view(value).is_index() && buffer(view(value).buffer).storage == Storage::kState;
  if (reads_state || dtype(value) != DType::kF32) value = copy(value, row_major(value.shape().rank()), DType::kF32);
  const auto [entry, is_new] = store_of_.try_emplace(id, stores_.size());
  if (is_new) stores_.emplace_back();
  stores_[entry->second] = {id, value, layer_, stage_};
}

Value Builder::constant(float number, const Shape& shape) {
  const MapOp map{{}, {Node{.fn = Fn::kConstant, .constant = number}}, {{0}}};
  return broadcast(emit(map, fmt::format("constant {}", number), {}, {{}})[0], shape);
}

Value Builder::uniform(Value key, uint32_t salt, const Shape& shape) {
  const Value index = wrap(dense_view(kNoBuffer, shape, row_major(shape.rank())));
  const MapOp map{shape,
                  {Node{.fn = Fn::kLoad, .slot = 1}, Node{.fn = Fn::kLoad, .slot = 2},
                   Node{.fn = Fn::kRandom, .a = 0, .b = 1, .slot = 0, .salt = salt}},
                  {{2}}};
  const auto half = [&](int i) { return reshape(slice(key, 0, i, i + 1), {}); };
  // A few channels would not fill a vector.
  const AxisOrder order = shape.rank() > 1 && shape[1] % 4 == 0 ? default_order(shape.rank()) : row_major(shape.rank());
  return emit(map, fmt::format("uniform {}", salt), {index, half(0), half(1)}, {{shape, DType::kF32, order}})[0];
}

// Box and Muller's transform.
Value Builder::gaussian(Value key, uint32_t salt, const Shape& shape) {
  const Value radius = sqrt(log(1 - uniform(key, salt, shape)) * -2);
  const Value turn = uniform(key, salt * 0x9e3779b9U + 0x7f4a7c15U, shape);
  return radius * pointwise(Fn::kCos, {(turn - 0.5) * (2 * std::numbers::pi)});
}

Value Builder::conform(Value value, Value model) {
  value = reshape(value, model.shape());
  const AxisOrder order = view(model).order(default_order(model.shape().rank()));
  const DType type = float_type(model);
  const bool fits =
      dtype(value) == type && view(value).footprint() == value.shape().count() && view(value).order(order) == order;
  return fits ? value : copy(value, order, type);
}

void Builder::name_value(Value value, const std::string& blob) {
  if (producer(value) != nullptr) buffer(view(value).buffer).name = blob;
}

void Builder::mark_gradient(Value value) {
  if (producer(value) == nullptr) return;
  buffer(view(value).buffer).is_gradient = true;
  // The rewrites remove copies, so the buffer that the gradient was copied from is marked too.
  const Value source = without_copies(value);
  if (producer(source) != nullptr && source.shape().count() == buffer(view(source).buffer).count) {
    buffer(view(source).buffer).is_gradient = true;
  }
}

Program Builder::finish() && {
  for (const PendingStore& store : stores_) {
    set_origin(store.layer, store.stage);
    emit_copy(store.value, store.buffer);
  }
  return std::move(program_);
}

DType Builder::dtype(Value value) const {
  return view(value).is_index() ? DType::kI32 : program_.buffers[view(value).buffer].dtype;
}

bool Builder::may_trade_memory_for_speed() {
  program_.traded_memory_for_speed = !target().minimize_memory;
  return !target().minimize_memory;
}

Value Builder::wrap(View view) {
  views_.push_back(std::move(view));
  return {this, static_cast<int>(views_.size()) - 1};
}

const Op* Builder::producer(Value value) const {
  const auto found = producers_.find(view(value).buffer);
  return found == producers_.end() ? nullptr : &program_.ops[found->second];
}

std::string Builder::key_of(const std::string& identity, const std::vector<Value>& inputs) const {
  std::string key = identity;
  const auto add = [&](int64_t number) { key.append(reinterpret_cast<const char*>(&number), sizeof number); };
  for (const Value input : inputs) {
    CORTADO_ASSERT(&input.builder() == this);
    const View& seen = view(input);
    add(seen.buffer);
    add(seen.offset);
    add(seen.shape.rank());
    for (const int64_t size : seen.shape.dims()) add(size);
    for (const int64_t stride : seen.strides) add(stride);
  }
  return key;
}

bool Builder::was_emitted(const std::string& identity, const std::vector<Value>& inputs) const {
  return emitted_.contains(key_of(identity, inputs));
}

std::vector<Value> Builder::emit(OpKind kind, const std::string& identity, const std::vector<Value>& inputs,
                                 const std::vector<OutputSpec>& outputs) {
  std::string key = key_of(identity, inputs);
  if (const auto known = emitted_.find(key); known != emitted_.end()) return known->second;

  Op op{.kind = std::move(kind), .layer = layer_, .stage = stage_};
  const auto* map = op.as<MapOp>();
  const auto operand = [&](const View& seen) { return map != nullptr ? broadcast_view(seen, map->domain) : seen; };
  op.inputs.reserve(inputs.size());
  for (const Value input : inputs) op.inputs.push_back(operand(view(input)));

  const bool has_work = std::any_of(outputs.begin(), outputs.end(), [](auto& out) { return out.shape.count() > 0; });
  std::vector<Value> results;
  for (const OutputSpec& output : outputs) {
    check_count(output.shape);
    const BufferId id = program_.add_buffer({Storage::kTemporary, output.dtype, output.shape.count(), "", layer_});
    results.push_back(wrap(dense_view(id, output.shape, output.order)));
    op.outputs.push_back(operand(view(results.back())));
    if (has_work) producers_[id] = static_cast<int>(program_.ops.size());
  }
  if (has_work) program_.ops.push_back(std::move(op));
  if (!identity.empty()) emitted_.emplace(std::move(key), results);
  return results;
}

Value Builder::dense(Value value, const AxisOrder& order, DType dtype) {
  const View& seen = view(value);
  const bool ready = !seen.is_index() && this->dtype(value) == dtype && seen.is_dense(order) &&
                     seen.offset * size_of(dtype) % kOperandAlignment == 0;
  return ready ? value : copy(value, order, dtype);
}

Value Builder::copy(Value value, const AxisOrder& order, DType dtype) {
  std::string identity = fmt::format("copy {}", name_of(dtype));
  for (const int64_t stride : dense_view(kNoBuffer, value.shape(), order).strides)
    identity += fmt::format(" {}", stride);
  return emit(copy_map(value.shape()), identity, {value}, {{value.shape(), dtype, order}})[0];
}

void Builder::emit_copy(Value value, BufferId destination) {
  const Shape& shape = value.shape();
  if (shape.count() == 0) return;
  program_.ops.push_back({.kind = copy_map(shape),
                          .inputs = {view(value)},
                          .outputs = {dense_view(destination, shape, row_major(shape.rank()))},
                          .layer = layer_,
                          .stage = stage_});
}

void Builder::remember_mask(Value mask, MaskOrigin origin) {
  masks_.insert_or_assign(view(mask).buffer, std::pair(view(mask), std::move(origin)));
}

const Builder::MaskOrigin* Builder::mask_origin(Value mask) const {
  const auto found = masks_.find(view(mask).buffer);
  return found != masks_.end() && found->second.first == view(mask) ? &found->second.second : nullptr;
}

}  // namespace cortado
