#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace cortado {

// The sizes of a blob's axes, outermost first. A scalar has no axes and one element.
// Wherever an axis is asked for, a negative one counts from the end, and one out of range throws a UserError.
class Shape {
 public:
  // Offsets within a tensor are 32-bit in the kernels.
  static constexpr int64_t kMaxCount = INT32_MAX;
  static constexpr int kMaxAxes = 32;

  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}
  explicit Shape(std::vector<int64_t> dims) : dims_(std::move(dims)) {}

  int rank() const { return static_cast<int>(dims_.size()); }
  const std::vector<int64_t>& dims() const { return dims_; }
  int64_t operator[](int axis) const { return dims_[axis >= 0 && axis < rank() ? axis : canonical_axis(axis)]; }
  int canonical_axis(int axis) const;

  // Counts stop at INT64_MAX instead of overflowing.
  int64_t count() const { return count(0, rank()); }
  int64_t count(int begin, int end) const;

  Shape sub(int begin, int end) const;
  // The axes before `axis`, and the rest.
  std::pair<Shape, Shape> split_at(int axis) const;
  Shape with(int axis, int64_t size) const;
  Shape append(int64_t size) const;
  Shape append(const Shape& more) const;

  // "64x3x32x32", or "scalar".
  std::string to_string() const;

  bool operator==(const Shape& other) const = default;

 private:
  std::vector<int64_t> dims_;
};

}  // namespace cortado
