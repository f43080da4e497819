#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace cortado {
namespace detail {

// A number for each axis. Planning copies these by the million, so the usual few do not go on the heap.
class PerAxis {
 public:
  PerAxis() = default;
  // All 0.
  explicit PerAxis(size_t axes) : few_used_(axes <= kFew ? axes : 0), many_(axes - few_used_) {}
  explicit PerAxis(std::span<const int64_t> numbers) : PerAxis(numbers.size()) {
    std::copy(numbers.begin(), numbers.end(), begin());
  }
  PerAxis(std::initializer_list<int64_t> numbers) : PerAxis(std::span(numbers)) {}

  size_t size() const { return few_used_ + many_.size(); }
  int64_t* begin() { return many_.empty() ? few_.data() : many_.data(); }
  const int64_t* begin() const { return many_.empty() ? few_.data() : many_.data(); }
  int64_t* end() { return begin() + size(); }
  const int64_t* end() const { return begin() + size(); }
  int64_t& operator[](size_t axis) { return begin()[axis]; }
  int64_t operator[](size_t axis) const { return begin()[axis]; }

  bool operator==(const PerAxis& other) const = default;

 private:
  static constexpr size_t kFew = 5;
  std::array<int64_t, kFew> few_{};
  size_t few_used_ = 0;
  std::vector<int64_t> many_;
};

}  // namespace detail

// The sizes of a blob's axes, outermost first. A scalar has no axes and one element.
// Wherever an axis is asked for, a negative one counts from the end, and one out of range throws a UserError.
class Shape {
 public:
  // Offsets within a tensor are 32-bit in the kernels.
  static constexpr int64_t kMaxCount = INT32_MAX;
  static constexpr int kMaxAxes = 32;

  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) : dims_(dims) {}
  explicit Shape(std::span<const int64_t> dims) : dims_(dims) {}

  int rank() const { return static_cast<int>(dims_.size()); }
  // They live as long as the Shape.
  std::span<const int64_t> dims() const { return {dims_.begin(), dims_.size()}; }
  std::vector<int64_t> to_vector() const { return {dims_.begin(), dims_.end()}; }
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
  detail::PerAxis dims_;
};

}  // namespace cortado
