#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>

#include "backends/cuda/hopper/kernel_source.h"
#include "backends/cuda/hopper/problem.h"

// What the two kinds of kernel are made of.
namespace cortado::cuda::hopper {

// What a block can have for its tiles, beside its barriers and the alignment.
constexpr int kTileMemoryBytes = (227 << 10) - 2 * kSwizzleAlignment;

constexpr int swizzle_aligned(int bytes) { return divide_up(bytes, kSwizzleAlignment) * kSwizzleAlignment; }

struct Box {
  int height, width, channels;
  bool is_swizzled;                   // over the bytes of one pixel
  int row_step = 1, column_step = 1;  // from one of its pixels to the next

  bool is_possible() const { return fits_in_box(height, row_step) && fits_in_box(width, column_step); }
};
// Of a box that holds a part of a stack of planes; see stack.cuh.
constexpr int stack_box_channels(int stack, int element_bytes) {
  return std::min(kWarpgroupChannels / stack, kLineBytes / element_bytes);
}
// Floats that are loaded are rounded to tf32 on their way, unless they are wanted exact.
enum class Use : uint8_t { kLoads, kExactLoads, kStores };
TensorMap map_for_boxes(const Images& images, const Box& box, Use use);
struct MapAxis {
  int size;
  int64_t bytes;  // from one index to the next
  int in_box = 1, step = 1;
};
// For a tensor of any five axes, the innermost first.
TensorMap map_for_boxes(std::byte* address, DType dtype, const std::array<MapAxis, 5>& axes, bool is_swizzled, Use use);

// The product that multiply_add() does: of 64 rows and these columns.
struct Multiplication {
  DType dtype;
  int columns;
  int columns_at_once;  // by one instruction; a column of b is taken to hold kTileWidth elements
  // Whether narrow operands have their rows and columns side by side in memory, and not the terms of the sum.
  bool is_transposed;
  bool a_is_transposed = is_transposed;
};
using Constants = std::initializer_list<std::pair<const char*, int>>;
// All that comes before the kernels' own text.
std::string preamble(DType element, Constants constants);
std::string preamble(const Multiplication& multiplication, Constants constants);

// Forward, or the data gradient.
std::optional<KernelSource> convolution_source(const Problem& p, const Resources& resources, bool is_split);
std::optional<KernelSource> weight_gradient_source(const Problem& p, const Resources& resources);

}  // namespace cortado::cuda::hopper
