// The ops of cortado/ops.h that go to a library or a plug-in: matrix products, convolutions and custom kernels.
#include <utility>

#include "cortado/error.h"
#include "ir/direct_method.h"
#include "ir/input_folding.h"
#include "ir/narrow_groups.h"
#include "ir/narrow_side.h"
#include "ir/primitives.h"
#include "ir/subsampling.h"
#include "ir/tape.h"
#include "ir/zero_padding.h"

namespace cortado {
namespace {

// [B, rows, columns] in a form that BLAS reads.
Value matrix_operand(Value x) {
  Builder& builder = x.builder();
  const DType type = builder.target().activation_type();
  const View& view = builder.view(x);
  const auto is_leading = [&](int outer, int inner) {
    return (view.shape[inner] == 1 || view.strides[inner] == 1) &&
           (view.shape[outer] == 1 || view.strides[outer] >= view.shape[inner]);
  };
  const int rank = view.shape.rank();
  const bool by_rows = is_leading(rank - 2, rank - 1);
  const bool by_columns = is_leading(rank - 1, rank - 2);
  if (view.is_index() || builder.dtype(x) != type || !(by_rows || by_columns)) {
    // The copy is made in the order of the source, so that a matrix and its transpose share one.
    const auto copy = [&](Value source) { return builder.copy(source, row_major(rank), type); };
    x = by_columns && !by_rows ? transpose(copy(transpose(x))) : copy(x);
  }
  return rank == 2 ? along(x, 1, 3) : x;
}

Value emit_convolution(ConvolutionOp::Kind kind, Value a, Value b, const Shape& shape, const ConvolutionGeometry& g) {
  Builder& builder = a.builder();
  if (a.shape().count() == 0) return builder.constant(0, shape);
  const DType type = builder.target().activation_type();
  const AxisOrder order = channels_last(shape.rank());
  const std::string identity = fmt::format("convolution {} {} {} {} {} {}", static_cast<int>(kind), shape.to_string(),
                                           join(g.stride), join(g.pad), join(g.dilation), g.groups);
  const bool takes_caffe_order = kind == ConvolutionOp::Kind::kForward && type == DType::kF32 &&
                                 suits_direct_method(builder.target(), b.shape(), g) && builder.view(b).strides[1] > 1;
  a = builder.dense(a, order, type);
  b = builder.dense(b, takes_caffe_order ? row_major(shape.rank()) : order, type);
  return builder.emit(ConvolutionOp{kind, g}, identity, {a, b}, {{shape, type, order}})[0];
}

Shape convolved_shape(const Shape& x, const Shape& weights, const ConvolutionGeometry& g) {
  const size_t axes = x.rank() - 2;
  CORTADO_ASSERT(x.rank() > 2 && weights.rank() == x.rank() && x[1] == weights[1] * g.groups);
  CORTADO_ASSERT(g.stride.size() == axes && g.pad.size() == axes && g.dilation.size() == axes);
  Shape shape{x[0], weights[0]};
  for (int axis = 2; axis < x.rank(); ++axis) {
    const int64_t room = x[axis] + 2 * g.pad[axis - 2] - (g.dilation[axis - 2] * (weights[axis] - 1) + 1);
    CORTADO_ASSERT(room >= 0);
    shape = shape.append(room / g.stride[axis - 2] + 1);
  }
  return shape;
}

// cuDNN's engines for a few wide groups are erratic, and up to a thousand times slower than a convolution for each.
bool runs_group_by_group(Value x, const Shape& weights, const ConvolutionGeometry& geometry) {
  const Target& target = x.builder().target();
  return target.gpu && target.optimize && geometry.groups > 1 && geometry.groups <= 8 && weights[1] >= 16 &&
         !has_narrow_groups(target, weights, geometry);
}

// Joins along `result_axis` what `convolve` makes of each group's part of `a` and of `b`.
template <typename Convolve>
Value group_by_group(Value a, Value b, int b_axis, int result_axis, ConvolutionGeometry geometry, Convolve convolve) {
  const int64_t groups = std::exchange(geometry.groups, 1);
  std::vector<Value> results;
  for (int64_t group = 0; group < groups; ++group) {
    const auto part = [&](Value x, int axis) {
      const int64_t size = x.shape()[axis] / groups;
      return slice(x, axis, group * size, (group + 1) * size);
    };
    results.push_back(convolve(part(a, 1), part(b, b_axis), geometry));
  }
  return concat(results, result_axis);
}

}  // namespace

Value matmul(Value a, Value b) {
  if (is_taping(a)) return taped(a, {Call::kMatmul, {a, b}}, [&] { return matmul(a, b); });
  const int rank = a.shape().rank();
  CORTADO_ASSERT((rank == 2 || rank == 3) && b.shape().rank() == rank && a.shape()[-1] == b.shape()[-2]);
  CORTADO_ASSERT(rank == 2 || a.shape()[0] == b.shape()[0]);
  Builder& builder = a.builder();
  const Shape shape = a.shape().with(-1, b.shape()[-1]);
  if (a.shape()[-1] == 0) return builder.constant(0, shape);
  if (const Value padded = padded_matmul(a, b)) return padded;
  const Shape batched = rank == 2 ? Shape{1}.append(shape) : shape;
  return reshape(builder.emit(MatmulOp{}, "matmul", {matrix_operand(a), matrix_operand(b)},
                              {{batched, builder.target().activation_type(), row_major(3)}})[0],
                 shape);
}

Value convolution(Value x, Value weights, const ConvolutionGeometry& geometry) {
  if (is_taping(x))
    return taped(x, {Call::kConvolution, {x, weights}, {}, geometry},
                 [&] { return convolution(x, weights, geometry); });
  const Shape shape = convolved_shape(x.shape(), weights.shape(), geometry);
  if (const auto subsampling = Subsampling::choose(x.builder(), x.shape(), weights.shape(), geometry)) {
    return convolution(subsampling->pick(x), weights, Subsampling::geometry());
  }
  if (BlockDiagonal::pays(x.builder(), weights.shape(), shape, geometry)) {
    const BlockDiagonal plain(weights.shape(), geometry);
    return convolution(x, plain.spread(weights), plain.geometry());
  }
  if (runs_group_by_group(x, weights.shape(), geometry)) return group_by_group(x, weights, 0, 1, geometry, convolution);
  if (const auto folding = InputFolding::choose(x.builder(), x.shape(), weights.shape(), shape, geometry)) {
    return emit_convolution(ConvolutionOp::Kind::kForward, folding->fold_input(x), folding->fold_weights(weights),
                            shape, folding->geometry());
  }
  return emit_convolution(ConvolutionOp::Kind::kForward, x, weights, shape, geometry);
}

Value convolution_data_gradient(Value dy, Value weights, const Shape& x_shape, const ConvolutionGeometry& geometry) {
  if (is_taping(dy))
    return taped(dy, {Call::kConvolutionDataGradient, {dy, weights}, {}, geometry},
                 [&] { return convolution_data_gradient(dy, weights, x_shape, geometry); });
  CORTADO_ASSERT(dy.shape() == convolved_shape(x_shape, weights.shape(), geometry));
  if (const auto subsampling = Subsampling::choose(dy.builder(), x_shape, weights.shape(), geometry)) {
    return subsampling->spread(
        convolution_data_gradient(dy, weights, subsampling->picked_shape(), Subsampling::geometry()));
  }
  if (BlockDiagonal::pays(dy.builder(), weights.shape(), dy.shape(), geometry)) {
    const BlockDiagonal plain(weights.shape(), geometry);
    return convolution_data_gradient(dy, plain.spread(weights), x_shape, plain.geometry());
  }
  if (runs_group_by_group(dy, weights.shape(), geometry)) {
    return group_by_group(dy, weights, 0, 1, geometry, [&](Value dy_part, Value weights_part, const auto& dense) {
      return convolution_data_gradient(dy_part, weights_part, x_shape.with(1, weights.shape()[1]), dense);
    });
  }
  if (const auto folding =
          InputFolding::for_data_gradient(dy.builder(), x_shape, weights.shape(), dy.shape(), geometry)) {
    return folding->unfold_input(
        emit_convolution(ConvolutionOp::Kind::kDataGradient, dy, folding->fold_weights(weights),
                         folding->input_shape(x_shape[0]), folding->geometry()),
        x_shape);
  }
  if (const Value dx = narrow_side::data_gradient(dy, weights, geometry)) return dx;
  return emit_convolution(ConvolutionOp::Kind::kDataGradient, dy, weights, x_shape, geometry);
}

Value convolution_weight_gradient(Value x, Value dy, const Shape& weights_shape, const ConvolutionGeometry& geometry) {
  if (is_taping(x))
    return taped(x, {Call::kConvolutionWeightGradient, {x, dy}, {}, geometry},
                 [&] { return convolution_weight_gradient(x, dy, weights_shape, geometry); });
  CORTADO_ASSERT(dy.shape() == convolved_shape(x.shape(), weights_shape, geometry));
  if (const auto subsampling = Subsampling::choose(x.builder(), x.shape(), weights_shape, geometry)) {
    return convolution_weight_gradient(subsampling->pick(x), dy, weights_shape, Subsampling::geometry());
  }
  if (BlockDiagonal::pays(x.builder(), weights_shape, dy.shape(), geometry)) {
    const BlockDiagonal plain(weights_shape, geometry);
    return plain.blocks_of(convolution_weight_gradient(x, dy, plain.weights_shape(), plain.geometry()));
  }
  if (runs_group_by_group(x, weights_shape, geometry)) {
    return group_by_group(x, dy, 1, 0, geometry, [&](Value x_part, Value dy_part, const auto& dense) {
      return convolution_weight_gradient(x_part, dy_part, weights_shape.with(0, dy_part.shape()[1]), dense);
    });
  }
  if (const auto folding = InputFolding::choose(x.builder(), x.shape(), weights_shape, dy.shape(), geometry)) {
    return folding->unfold_weights(emit_convolution(ConvolutionOp::Kind::kWeightGradient, folding->fold_input(x), dy,
                                                    folding->weights_shape(), folding->geometry()));
  }
  if (const Value dw = narrow_side::weight_gradient(x, dy, weights_shape, geometry)) return dw;
  return emit_convolution(ConvolutionOp::Kind::kWeightGradient, x, dy, weights_shape, geometry);
}

std::vector<Value> custom(const CustomKernel& kernel, const std::vector<Value>& inputs,
                          const std::vector<Shape>& output_shapes) {
  CORTADO_ASSERT(!inputs.empty() && kernel.host);
  if (is_taping(inputs[0]))
    return taped_results(inputs[0], {Call::kCustom, {inputs.begin(), inputs.end()}, {}, kernel.name},
                         [&] { return custom(kernel, inputs, output_shapes); });
  Builder& builder = inputs[0].builder();
  std::vector<Value> dense_inputs;
  dense_inputs.reserve(inputs.size());
  for (const Value x : inputs) dense_inputs.push_back(builder.dense(x, row_major(x.shape().rank()), DType::kF32));
  std::vector<Builder::OutputSpec> outputs;
  outputs.reserve(output_shapes.size());
  for (const Shape& shape : output_shapes) outputs.push_back({shape, DType::kF32, row_major(shape.rank())});
  return builder.emit(CustomOp{kernel}, "", dense_inputs, outputs);
}

}  // namespace cortado
