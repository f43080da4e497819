#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "cortado/shape.h"

// The vocabulary in which layers state their mathematics. A call computes nothing: it adds to a Program, which is
// later pruned, fused and planned. So a chain of pointwise calls costs one pass over memory, a value that is asked for
// twice is made once, and one that nobody reads is never made.
namespace cortado {

class Builder;

// An immutable tensor of a Program under construction. Its layout and storage type are the compiler's business.
class Value {
 public:
  Value() = default;
  Value(Builder* builder, int id) : builder_(builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  const Shape& shape() const;

  Builder& builder() const;
  int id() const { return id_; }

 private:
  Builder* builder_ = nullptr;
  int id_ = -1;
};

// Views. They are free wherever strides allow, and copy where they do not.

Value reshape(Value x, const Shape& shape);
// Axis i of the result is axis order[i] of x.
Value permute(Value x, const std::vector<int>& order);
// Swaps the last two axes.
Value transpose(Value x);
// A matrix whose rows are x flattened from `axis` on.
Value rows(Value x, int axis);
Value slice(Value x, int axis, int64_t begin, int64_t end, int64_t step = 1);
Value broadcast(Value x, const Shape& shape);
// Gives x `rank` axes by adding 1s around its own, which then start at `axis`: along(bias, 1, 4) is 1 x C x 1 x 1.
Value along(Value x, int axis, int rank);
Value concat(const std::vector<Value>& pieces, int axis);

// Values from nothing. `peer` is any value of the same Program.

Value constant(Value peer, float number, const Shape& shape = {});
Value table(Value peer, const std::vector<float>& numbers, const Shape& shape);
// 0, 1, 2... along `axis` of `shape`; the other axes of the result have size 1. Exact up to 2^24.
Value iota(Value peer, const Shape& shape, int axis);

// Pointwise, in float. Operands broadcast as in NumPy. Comparisons give 1 or 0.

// A Value or a number. At least one operand of a call must be a Value.
struct Operand {
  Operand(Value tensor) : value(tensor) {}                        // NOLINT(google-explicit-constructor)
  Operand(double scalar) : number(static_cast<float>(scalar)) {}  // NOLINT(google-explicit-constructor)
  Value value;
  float number = 0;
};

Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
Value operator/(Operand a, Operand b);
Value operator-(Value x);
Value pow(Operand base, Operand exponent);
// If either operand is NaN, so is the result.
Value minimum(Operand a, Operand b);
Value maximum(Operand a, Operand b);
Value less(Operand a, Operand b);
Value less_equal(Operand a, Operand b);
Value greater(Operand a, Operand b);
Value greater_equal(Operand a, Operand b);
Value equal(Operand a, Operand b);
Value not_equal(Operand a, Operand b);
Value where(Value condition, Operand if_not_zero, Operand if_zero);

Value abs(Value x);
Value sign(Value x);
Value floor(Value x);
Value trunc(Value x);
Value sqrt(Value x);
Value rsqrt(Value x);
Value exp(Value x);
Value log(Value x);
Value log1p(Value x);
Value tanh(Value x);
Value sigmoid(Value x);
// The standard normal distribution function, (1 + erf(x / sqrt 2)) / 2, to within 1e-7.
Value normal_cdf(Value x);
Value is_finite(Value x);
Value relu(Value x);
// dy where y > 0, else 0, for y = relu(x).
Value relu_gradient(Value y, Value dy);

// In mixed precision, whatever is computed pointwise from a narrow value may be stored narrow. What is computed from
// exact(x) is float32, and all its readers see the very same numbers. Use it before losses, indices and tests of
// equality.
Value exact(Value x);
// x itself, but the default Layer::backward takes it for a constant.
Value stop_gradient(Value x);

// Reductions, in float32 and in a fixed order. The reduced axes stay, with size 1.

Value sum(Value x, const std::vector<int>& axes);
Value max(Value x, const std::vector<int>& axes);
Value mean(Value x, const std::vector<int>& axes);
// Over all axes, to a scalar.
Value sum(Value x);
Value max(Value x);
// Sums over the axes along which `shape` would be broadcast to x's: the gradient of a broadcast.
Value sum_to(Value x, const Shape& shape);
struct Moments {
  Value mean, variance;  // the variance is the biased one
};
// It reads x only once, and is accurate when the mean is far from 0.
Moments moments(Value x, const std::vector<int>& axes);

// Indexing. Indices are floats that are cut to integers.

// Picks along one axis: result[.., i, ..] = source[.., index[.., i, ..], ..]. Both have the same rank, and their other
// axes broadcast. An index out of range is clamped. It fuses like a pointwise op.
Value gather(Value source, int axis, Value index);
// A [count, D] matrix in which row index[i] is the sum of the rows i of `updates` [M, D]; `index` is [M].
Value scatter_add_rows(Value updates, Value index, int64_t count);
// Puts each of `values` [N, C, h, w] at position `index` (row * width + column) of its own plane of a zeroed
// [N, C, height, width]. Of two values for one place the later stays; an index out of range is skipped.
Value scatter_planes(Value values, Value index, int64_t height, int64_t width);

// [M, K] x [K, N], or a batch of them, [B, M, K] x [B, K, N].
Value matmul(Value a, Value b);

// Convolution (cross-correlation) of x [N, C, spatial...] with weights [K, C / groups, kernel...].
struct ConvolutionGeometry {
  std::vector<int64_t> stride, pad, dilation;  // one for each spatial axis
  int64_t groups = 1;
  bool operator==(const ConvolutionGeometry& other) const = default;
};
Value convolution(Value x, Value weights, const ConvolutionGeometry& geometry);
Value convolution_data_gradient(Value dy, Value weights, const Shape& x_shape, const ConvolutionGeometry& geometry);
Value convolution_weight_gradient(Value x, Value dy, const Shape& weights_shape, const ConvolutionGeometry& geometry);

// Pooling of [N, C, H, W] to [N, C, out_h, out_w], with Caffe's rules for padding, ties and the average's divisor.
struct PoolingWindow {
  int kernel_h = 1, kernel_w = 1, stride_h = 1, stride_w = 1, pad_h = 0, pad_w = 0;
  int out_h = 1, out_w = 1;
  bool operator==(const PoolingWindow& other) const = default;
};
struct Pooled {
  Value values;
  Value taps;  // each winner's place in its window, row * kernel_w + column
};
Pooled max_pool(Value x, const PoolingWindow& window);
// Caffe's mask: row * W + column of each winner in x. scatter_planes recognises it, and reads the taps instead.
Value max_pool_mask(Value x, const PoolingWindow& window);
Value max_pool_gradient(Value dy, Value taps, const Shape& x_shape, const PoolingWindow& window);
Value average_pool(Value x, const PoolingWindow& window);
Value average_pool_gradient(Value dy, const Shape& x_shape, const PoolingWindow& window);

// x * (k + alpha / size * sum of x^2 over `size` neighbouring channels)^-beta, for x [N, C, H, W].
struct LrnWindow {
  int size = 5;
  float alpha = 1, beta = 0.75F, k = 1;
  bool operator==(const LrnWindow& other) const = default;
};
Value lrn(Value x, const LrnWindow& window);
Value lrn_gradient(Value x, Value dy, const LrnWindow& window);

// A plug-in's own kernel. Tensors are dense, row-major float32. It must be a pure function of its inputs, since it
// may be run again to save memory.
struct KernelArguments {
  std::vector<const float*> inputs;
  std::vector<float*> outputs;
  std::vector<Shape> input_shapes, output_shapes;
};
struct CustomKernel {
  std::string name;
  std::function<void(const KernelArguments&)> host;
  // Optional. Enqueues work on the cudaStream_t, which may be under graph capture. Without it, a GPU copies the
  // tensors to the host and back.
  std::function<void(const KernelArguments&, void* stream)> cuda;
};
std::vector<Value> custom(const CustomKernel& kernel, const std::vector<Value>& inputs,
                          const std::vector<Shape>& output_shapes);

}  // namespace cortado
