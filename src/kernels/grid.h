#pragma once

#include <cstdint>

#include "kernels/elements.h"

// A kernel is a struct with a grid(), and an operator() that does the work of one Cell of it. A GPU gives each cell a
// thread; a CPU loops over them. The functions that choose a kernel for an op hand it to a Device, which has
//   kLanes<T>              how many channels of type T a cell should take
//   can_use(lanes, ...)    whether it can take that many at once, for this channel count and these addresses
//   launch(name, kernel)   the ready launch
namespace cortado::kernels {

// The last axis is the fastest.
struct Grid {
  int images = 1, rows = 1, columns = 1, groups = 1;
  int64_t count() const { return int64_t{images} * rows * columns * groups; }
};
struct Cell {
  int image = 0, row = 0, column = 0, group = 0;
};

// Division of numbers below 2^31 by a product and a shift (Granlund and Montgomery, 1994).
class Divider {
 public:
  explicit Divider(int divisor) : divisor_(greatest(divisor, 1)) {
    while ((uint64_t{1} << shift_) < divisor_) ++shift_;
    multiplier_ = static_cast<uint32_t>((((uint64_t{1} << shift_) - divisor_) << 32) / divisor_ + 1);
  }
  // Leaves the quotient in `number`.
  CORTADO_HOST_DEVICE int take_remainder(uint32_t& number) const {
#ifdef __CUDA_ARCH__
    const uint32_t high = __umulhi(number, multiplier_);
#else
    const auto high = static_cast<uint32_t>(uint64_t{number} * multiplier_ >> 32);
#endif
    const uint32_t quotient = (high + number) >> shift_, remainder = number - quotient * divisor_;
    number = quotient;
    return static_cast<int>(remainder);
  }

 private:
  uint32_t divisor_, multiplier_ = 0, shift_ = 0;
};

class CellFinder {
 public:
  explicit CellFinder(const Grid& grid) : rows_(grid.rows), columns_(grid.columns), groups_(grid.groups) {}
  CORTADO_HOST_DEVICE Cell operator()(uint32_t index) const {
    Cell cell;
    cell.group = groups_.take_remainder(index);
    cell.column = columns_.take_remainder(index);
    cell.row = rows_.take_remainder(index);
    cell.image = static_cast<int>(index);
    return cell;
  }

 private:
  Divider rows_, columns_, groups_;
};

// A dense N x H x W x C tensor.
struct Images {
  void* data = nullptr;
  int count = 0, height = 0, width = 0, channels = 0;
};

// V channels of the pixels around one place of an image. The place itself may lie outside.
template <typename T, int V>
class Patch {
 public:
  CORTADO_HOST_DEVICE Patch(const Images& images, int image, int top, int left, int group)
      : data_(static_cast<T*>(images.data)),
        height_(images.height),
        width_(images.width),
        channels_(images.channels),
        top_(top),
        left_(left),
        origin_(((image * height_ + top_) * width_ + left_) * channels_ + group * V) {}

  CORTADO_HOST_DEVICE bool has(int row, int column) const { return top_ + row < height_ && left_ + column < width_; }
  CORTADO_HOST_DEVICE uint32_t offset(int row, int column) const {
    return origin_ + row * (width_ * channels_) + column * channels_;
  }
  CORTADO_HOST_DEVICE T* at(int row, int column) const { return data_ + offset(row, column); }
  CORTADO_HOST_DEVICE Stored<T, V> read(int row, int column, float outside = 0) const {
    Stored<T, V> stored = splat_stored<T, V>(outside);
    if (has(row, column)) stored = load_bits<Stored<T, V>>(at(row, column));
    return stored;
  }
  CORTADO_HOST_DEVICE void write(int row, int column, const Stored<T, V>& stored) const {
    if (has(row, column)) store_bits(at(row, column), stored);
  }

 private:
  T* data_;
  // Unsigned, so that one comparison checks both ends, and offsets of places outside may wrap.
  uint32_t height_, width_, channels_, top_, left_, origin_;
};

// How a GPU takes channels: 128 bits at a time, aligned.
struct GpuLanes {
  template <typename T>
  static constexpr int kLanes = 16 / sizeof(T);

  template <typename... Pointers>
  static bool can_use(int lanes, int channels, Pointers... addresses) {
    return channels % lanes == 0 && (reinterpret_cast<uintptr_t>(addresses) | ...) % 16 == 0;
  }
};

}  // namespace cortado::kernels
