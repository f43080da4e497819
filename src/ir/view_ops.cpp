// The ops of cortado/ops.h that only rearrange, pick or place elements.
#include <algorithm>

#include "cortado/error.h"
#include "ir/primitives.h"
#include "ir/tape.h"

namespace cortado {
namespace {

// A shuffle of two concatenated pieces reads them where they are, so that the concatenation need not be stored.
Value gather_from_pieces(Value source, int axis, Value index) {
  Builder& builder = source.builder();
  const Op* op = builder.target().optimize ? defining_op(without_copies(source)) : nullptr;
  const auto* concatenation = op != nullptr ? op->as<ConcatOp>() : nullptr;
  if (concatenation == nullptr || concatenation->axis != axis || op->inputs.size() != 2 ||
      builder.view(index).footprint() != source.shape()[axis] || index.shape()[axis] != source.shape()[axis]) {
    return {};
  }
  const Value first = builder.wrap(op->inputs[0]), second = builder.wrap(op->inputs[1]);
  const AxisOrder order = builder.view(source).order(default_order(source.shape().rank()));
  const auto pick = [&](Value piece, Value place) {
    // Only a Map that loads a slice can take over the work of the slice's producer.
    return gather(builder.dense(piece, order, float_type(source)), axis, place);
  };
  const auto border = static_cast<double>(first.shape()[axis]);
  const Value from_first = pick(first, index), from_second = pick(second, index - border);
  return where(less(index, border), from_first, from_second);
}

// The 16-bit value that `x` is an exact copy of, or else x. A gather needs its source in memory, and few of its
// numbers.
Value before_widening(Value x) {
  Builder& builder = x.builder();
  const Op* op = builder.target().optimize ? defining_op(x) : nullptr;
  if (op == nullptr || builder.dtype(x) != DType::kF32 || without_copies(x).id() == x.id()) return x;
  const View& original = op->inputs[0];
  const bool is_exact = !original.is_index() && builder.buffer(original.buffer).settled;
  return is_exact ? builder.wrap(original) : x;
}

}  // namespace

Value reshape(Value x, const Shape& shape) {
  if (is_taping(x)) return taped(x, {Call::kReshape, {x}}, [&] { return reshape(x, shape); });
  if (x.shape() == shape) return x;
  if (x.shape().count() != shape.count()) {
    throw UserError("cannot reshape {} to {}", x.shape().to_string(), shape.to_string());
  }
  Builder& builder = x.builder();
  if (auto view = reshape_view(builder.view(x), shape)) return builder.wrap(*std::move(view));
  return reshape(builder.copy(x, row_major(x.shape().rank()), float_type(x)), shape);
}

Value permute(Value x, const std::vector<int>& order) {
  if (is_taping(x))
    return taped(x, {Call::kPermute, {x}, {order.begin(), order.end()}}, [&] { return permute(x, order); });
  const View& view = x.builder().view(x);
  const AxisOrder axes = row_major(view.shape.rank());
  CORTADO_ASSERT(std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end()));
  detail::PerAxis dims(axes.size());
  Strides strides(axes.size());
  for (const int axis : axes) {
    dims[axis] = view.shape[order[axis]];
    strides[axis] = view.strides[order[axis]];
  }
  return x.builder().wrap({view.buffer, view.offset, Shape(dims), std::move(strides)});
}

Value transpose(Value x) {
  AxisOrder order = row_major(x.shape().rank());
  CORTADO_ASSERT(order.size() >= 2);
  std::swap(order[order.size() - 2], order.back());
  return permute(x, order);
}

Value rows(Value x, int axis) {
  const auto [outer, inner] = x.shape().split_at(axis);
  return reshape(x, {outer.count(), inner.count()});
}

Value slice(Value x, int axis, int64_t begin, int64_t end, int64_t step) {
  if (is_taping(x))
    return taped(x, {Call::kSlice, {x}, {x.shape().canonical_axis(axis), begin, end, step}},
                 [&] { return slice(x, axis, begin, end, step); });
  View view = x.builder().view(x);
  axis = view.shape.canonical_axis(axis);
  CORTADO_ASSERT(0 <= begin && begin <= end && end <= view.shape[axis] && step > 0);
  const int64_t size = (end - begin + step - 1) / step;
  view.offset += begin * view.strides[axis];
  view.strides[axis] = size > 1 ? view.strides[axis] * step : 0;
  view.shape = view.shape.with(axis, size);
  return x.builder().wrap(std::move(view));
}

Value broadcast(Value x, const Shape& shape) {
  if (is_taping(x)) return taped(x, {Call::kBroadcast, {x}}, [&] { return broadcast(x, shape); });
  return x.shape() == shape ? x : x.builder().wrap(broadcast_view(x.builder().view(x), shape));
}

Value along(Value x, int axis, int rank) {
  if (axis < 0) axis += rank;
  CORTADO_ASSERT(axis >= 0 && axis + x.shape().rank() <= rank);
  std::vector<int64_t> dims(rank, 1);
  std::copy(x.shape().dims().begin(), x.shape().dims().end(), dims.begin() + axis);
  return reshape(x, Shape(dims));
}

Value concat(const std::vector<Value>& pieces, int axis) {
  CORTADO_ASSERT(!pieces.empty());
  Builder& builder = pieces[0].builder();
  const Shape& first = pieces[0].shape();
  axis = first.canonical_axis(axis);
  if (is_taping(pieces[0]))
    return taped(pieces[0], {Call::kConcat, {pieces.begin(), pieces.end()}, {axis}},
                 [&] { return concat(pieces, axis); });
  std::vector<Value> filled;
  int64_t size = 0;
  DType type = DType::kF32;
  for (const Value piece : pieces) {
    CORTADO_ASSERT(piece.shape().with(axis, 1) == first.with(axis, 1));
    size += piece.shape()[axis];
    if (piece.shape().count() > 0) filled.push_back(piece);
  }
  if (filled.size() == 1) return filled[0];
  const auto is_stored_narrow = [](Value piece) { return is_narrow(float_type(piece)); };
  // Weights that are repeated for each sample, as a class token is, follow the activations beside them.
  const auto may_be_narrow = [&](Value piece) {
    const View& view = builder.view(piece);
    return is_stored_narrow(piece) ||
           (!view.is_index() && builder.buffer(view.buffer).storage == Storage::kState &&
            builder.buffer(view.buffer).role == StateRole::kWeights && view.footprint() < view.shape.count());
  };
  if (std::ranges::all_of(filled, may_be_narrow) && std::ranges::any_of(filled, is_stored_narrow)) {
    type = builder.target().activation_type();
  }
  const AxisOrder order = builder.view(pieces[0]).order(default_order(first.rank()));
  return builder.emit(ConcatOp{axis}, fmt::format("concat {} {}", axis, first.with(axis, size).to_string()), filled,
                      {{first.with(axis, size), type, order}})[0];
}

Value constant(Value peer, float number, const Shape& shape) {
  if (is_taping(peer)) return taped(peer, {Call::kConstant, {number}}, [&] { return constant(peer, number, shape); });
  return peer.builder().constant(number, shape);
}

Value table(Value peer, const std::vector<float>& numbers, const Shape& shape) {
  if (is_taping(peer)) return taped(peer, {Call::kTable, {}, {}, numbers}, [&] { return table(peer, numbers, shape); });
  CORTADO_ASSERT(static_cast<int64_t>(numbers.size()) == shape.count());
  // Named after its content, so that Programs share it.
  const std::string_view bytes(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(float));
  const std::string key = fmt::format("table/{}/{:x}", numbers.size(), std::hash<std::string_view>{}(bytes));
  Builder& builder = peer.builder();
  const Value value = builder.state(key, shape, StateRole::kOther);
  builder.buffer(builder.view(value).buffer).initial = std::make_shared<const std::vector<float>>(numbers);
  return value;
}

Value iota(Value peer, const Shape& shape, int axis) {
  if (is_taping(peer))
    return taped(peer, {Call::kIota, {}, {shape.canonical_axis(axis)}}, [&] { return iota(peer, shape, axis); });
  const Shape line = Shape(std::vector<int64_t>(shape.rank(), 1)).with(axis, shape[axis]);
  return peer.builder().wrap(dense_view(kNoBuffer, line, row_major(line.rank())));
}

Value gather(Value source, int axis, Value index) {
  Builder& builder = source.builder();
  const int rank = source.shape().rank();
  axis = source.shape().canonical_axis(axis);
  if (is_taping(source))
    return taped(source, {Call::kGather, {source, index}, {axis}}, [&] { return gather(source, axis, index); });
  CORTADO_ASSERT(index.shape().rank() == rank);
  const Shape shape = broadcast_shapes(source.shape().with(axis, 1), index.shape());
  if (source.shape()[axis] == 0) return builder.constant(0, shape);
  if (const Value picked = gather_from_pieces(source, axis, index)) return picked;
  if (builder.view(source).is_index()) source = builder.copy(source, row_major(rank), DType::kF32);
  const DType type = float_type(source);
  source = before_widening(source);

  const Node pick{.fn = Fn::kGather,
                  .a = 0,
                  .slot = 1,
                  .stride = static_cast<int32_t>(builder.view(source).strides[axis]),
                  .extent = static_cast<int32_t>(source.shape()[axis])};
  const View& leader = builder.view(builder.view(index).footprint() == shape.count() ? index : source);
  return builder.emit(MapOp{shape, {Node{.fn = Fn::kLoad, .slot = 0}, pick}, {{1}}},
                      fmt::format("gather {} {} {}", pick.stride, pick.extent, name_of(type)),
                      {index, slice(source, axis, 0, 1)}, {{shape, type, leader.order(default_order(rank))}})[0];
}

Value scatter_add_rows(Value updates, Value index, int64_t count) {
  if (is_taping(index))
    return taped(index, {Call::kScatterAddRows, {updates, index}},
                 [&] { return scatter_add_rows(updates, index, count); });
  Builder& builder = updates.builder();
  CORTADO_ASSERT(updates.shape().rank() == 2 && index.shape() == Shape{updates.shape()[0]});
  const Shape shape{count, updates.shape()[1]};
  if (updates.shape().count() == 0) return builder.constant(0, shape);
  return builder.emit(ScatterAddRowsOp{}, fmt::format("scatter_add_rows {}", count),
                      {builder.dense(updates, row_major(2), DType::kF32), builder.dense(index, {0}, DType::kF32)},
                      {{shape, DType::kF32, row_major(2)}})[0];
}

}  // namespace cortado
