#include "backends/reference.h"

#include <algorithm>
#include <cmath>

namespace cortado::op_table {

std::vector<int64_t> row_major_strides(const Shape& shape) {
  std::vector<int64_t> strides(shape.rank());
  for (int axis = 0; axis < shape.rank(); ++axis) strides[axis] = shape.count(axis + 1, shape.rank());
  return strides;
}

std::vector<int64_t> broadcast_offsets(const Shape& from, const Shape& to) {
  std::vector<int64_t> strides = row_major_strides(from);
  for (int axis = 0; axis < from.rank(); ++axis) strides[axis] *= from[axis] > 1 ? 1 : 0;
  strides.insert(strides.begin(), to.rank() - from.rank(), 0);
  return offsets_of(to, strides);
}

Tensor mapped(Trial& trial, Value value, const std::vector<Tensor>& arguments, const Function& function) {
  return trial.derive(value, arguments, [&] {
    std::vector<std::vector<int64_t>> offsets;
    offsets.reserve(arguments.size());
    for (const Tensor& argument : arguments) offsets.push_back(broadcast_offsets(argument.shape(), value.shape()));
    const int64_t count = value.shape().count();
    Reference result{Numbers(count), Numbers(count)};
    for (int64_t i = 0; i < count; ++i) {
      double x[3] = {}, scales[3] = {};
      for (size_t j = 0; j < offsets.size(); ++j) {
        x[j] = arguments[j].reference->numbers[offsets[j][i]];
        scales[j] = arguments[j].reference->scales[offsets[j][i]];
      }
      const double y = function(x[0], x[1], x[2]);
      // An argument's error passes through with the function's slope, on the steeper side.
      double scale = std::abs(y);
      for (size_t j = 0; j < offsets.size(); ++j) {
        constexpr double kNudge = 0x1p-7;
        if (scales[j] == 0) continue;
        const double own = x[j];
        x[j] = own + kNudge * scales[j];
        const double above = function(x[0], x[1], x[2]);
        x[j] = own - kNudge * scales[j];
        scale += std::max(std::abs(above - y), std::abs(function(x[0], x[1], x[2]) - y)) / kNudge;
        x[j] = own;
      }
      result.numbers[i] = y;
      result.scales[i] = scale;
    }
    return result;
  });
}

Tensor added(Trial& trial, const Tensor& a, const Tensor& b) {
  return mapped(trial, a.value + b.value, {a, b}, [](double x, double y, double) { return x + y; });
}
Tensor subtracted(Trial& trial, const Tensor& a, const Tensor& b) {
  return mapped(trial, a.value - b.value, {a, b}, [](double x, double y, double) { return x - y; });
}
Tensor multiplied(Trial& trial, const Tensor& a, const Tensor& b) {
  return mapped(trial, a.value * b.value, {a, b}, [](double x, double y, double) { return x * y; });
}
Tensor rectified(Trial& trial, const Tensor& x) {
  return mapped(trial, relu(x.value), {x}, [](double a, double, double) { return a < 0 ? 0 : a; });
}

Tensor picked(Trial& trial, Value value, const Tensor& x, const std::function<std::vector<int64_t>()>& offsets) {
  Tensor tensor = trial.derive(value, {x}, [&] {
    Reference result;
    for (const int64_t offset : offsets()) {
      result.numbers.push_back(x.reference->numbers[offset]);
      result.scales.push_back(x.reference->scales[offset]);
    }
    return result;
  });
  tensor.unit = x.unit;
  return tensor;
}

Tensor permuted(Trial& trial, const Tensor& x, const std::vector<int>& order) {
  const Value value = permute(x.value, order);
  return picked(trial, value, x, [&] {
    std::vector<int64_t> strides;
    strides.reserve(order.size());
    for (const int axis : order) strides.push_back(row_major_strides(x.shape())[axis]);
    return offsets_of(value.shape(), strides);
  });
}

Tensor sliced(Trial& trial, const Tensor& x, int axis, int64_t begin, int64_t end, int64_t step) {
  const Value value = slice(x.value, axis, begin, end, step);
  return picked(trial, value, x, [&] {
    std::vector<int64_t> strides = row_major_strides(x.shape());
    const int64_t origin = begin * strides[axis];
    strides[axis] *= step;
    return offsets_of(value.shape(), strides, origin);
  });
}

Tensor reshaped(const Tensor& x, const Shape& shape) { return {reshape(x.value, shape), x.reference, x.unit}; }

Tensor reduced(Trial& trial, Value value, const Tensor& x, Reduction reduction) {
  return trial.derive(value, {x}, [&] {
    const int64_t count = value.shape().count();
    std::vector<Numbers> groups(count);
    Numbers inherited(count);  // the squares of the errors that the terms came with, which partly cancel
    const std::vector<int64_t> places = broadcast_offsets(value.shape(), x.shape());
    for (size_t i = 0; i < places.size(); ++i) {
      groups[places[i]].push_back(x.numbers()[i]);
      inherited[places[i]] += std::pow(x.reference->scales[i], 2);
    }

    Reference result{Numbers(count), Numbers(count)};
    for (int64_t i = 0; i < count; ++i) {
      const auto terms = static_cast<double>(groups[i].size());
      double sum = 0, squares = 0, largest = -HUGE_VAL, variance = 0;
      for (const double term : groups[i]) {
        sum += term;
        squares += term * term;
        if (term > largest || std::isnan(term)) largest = term;
      }
      for (const double term : groups[i]) variance += std::pow(term - sum / terms, 2) / terms;
      const double sum_scale = std::abs(sum) + std::sqrt(squares) + 2 * std::sqrt(inherited[i]);
      const auto set = [&](double number, double scale) {
        result.numbers[i] = number;
        result.scales[i] = scale;
      };
      if (reduction == Reduction::kSum) set(sum, sum_scale);
      if (reduction == Reduction::kMean) set(sum / terms, sum_scale / terms);
      if (reduction == Reduction::kMax) set(largest, std::sqrt(inherited[i]));
      // A stable method loses in proportion to the mean, and a naive one to its square.
      if (reduction == Reduction::kVariance)
        set(variance, 4 * variance + std::abs(sum / terms) * std::sqrt(variance) / 8);
    }
    return result;
  });
}

Reference Sums::finish() && {
  for (size_t i = 0; i < sums_.numbers.size(); ++i) squares_[i] = std::abs(numbers_[i]) + std::sqrt(squares_[i]);
  return std::move(sums_);
}

Tensor as_product(Trial& trial, Tensor tensor) {
  const Target& target = trial.builder.target();
  tensor.unit = std::max(tensor.unit, target.gpu && target.precision == Precision::kTf32 ? 0x1p-9 : 2e-5);
  return tensor;
}

}  // namespace cortado::op_table
