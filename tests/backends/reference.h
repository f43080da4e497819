#pragma once

#include "backends/trial.h"

// Values of cortado/ops.h, each with a plain computation in double of what it should hold.
namespace cortado::op_table {

using Function = std::function<double(double, double, double)>;
// `value` is said to be `function` of up to three tensors, which are broadcast to its shape.
Tensor mapped(Trial& trial, Value value, const std::vector<Tensor>& arguments, const Function& function);

Tensor added(Trial& trial, const Tensor& a, const Tensor& b);
Tensor subtracted(Trial& trial, const Tensor& a, const Tensor& b);
Tensor multiplied(Trial& trial, const Tensor& a, const Tensor& b);
Tensor rectified(Trial& trial, const Tensor& x);

// `value` is said to hold the elements of x at these row-major offsets.
Tensor picked(Trial& trial, Value value, const Tensor& x, const std::function<std::vector<int64_t>()>& offsets);
Tensor permuted(Trial& trial, const Tensor& x, const std::vector<int>& order);
Tensor sliced(Trial& trial, const Tensor& x, int axis, int64_t begin, int64_t end, int64_t step = 1);
Tensor reshaped(const Tensor& x, const Shape& shape);

// `value` is said to be x reduced to its shape.
Tensor reduced(Trial& trial, Value value, const Tensor& x, Reduction reduction);

// Collects sums of terms. The scale of each is its own size and the root of its terms' squares.
class Sums {
 public:
  explicit Sums(int64_t count) : sums_{Numbers(count), Numbers(count)} {}
  void add(int64_t index, double term) {
    numbers_[index] += term;
    squares_[index] += term * term;
  }
  Reference finish() &&;

 private:
  Reference sums_;
  double *numbers_ = sums_.numbers.data(), *squares_ = sums_.scales.data();
};

// Widens the tolerance to what libraries need for products, which they may round to tf32 or transform.
Tensor as_product(Trial& trial, Tensor tensor);

std::vector<int64_t> row_major_strides(const Shape& shape);
// The row-major offset in `from` of each element of `to`.
std::vector<int64_t> broadcast_offsets(const Shape& from, const Shape& to);

}  // namespace cortado::op_table
