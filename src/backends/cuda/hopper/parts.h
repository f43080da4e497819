#pragma once

#include <initializer_list>
#include <utility>

#include "backends/cuda/hopper/arguments.h"
#include "backends/cuda/hopper/draft.h"

// What the two kinds of draft are made of.
namespace cortado::cuda::hopper {

// What a block can have for its tiles, beside its barriers and the alignment.
constexpr int kTileMemoryBytes = (227 << 10) - 2 * kSwizzleAlignment;

constexpr int divide_up(int a, int b) { return (a - 1) / b + 1; }
constexpr int swizzle_aligned(int bytes) { return divide_up(bytes, kSwizzleAlignment) * kSwizzleAlignment; }

// x or y of a convolution.
struct Images {
  void* address;
  DType dtype;
  int count, height, width, channels;

  int element_bytes() const { return static_cast<int>(size_of(dtype)); }
};
Images x_of(const kernels::ConvolutionOperands& c);
Images y_of(const kernels::ConvolutionOperands& c);

Tiling tiling_of(int images, int height, int width, int tile_height);

struct Box {
  int height, width, channels;
  bool is_swizzled;  // over the bytes of one pixel
};
// Floats that are loaded are rounded to tf32 on their way.
enum class Use : uint8_t { kLoads, kStores };
TensorMap map_for_boxes(const Images& images, const Box& box, Use use);

// The product that multiply_add() does: of 64 rows and these columns.
struct Multiplication {
  DType dtype;
  int columns;
  int columns_at_once;  // by one instruction; a column of b is taken to hold kTileWidth elements
  // Whether narrow operands have their rows and columns side by side in memory, and not the terms of the sum.
  bool is_transposed;
};
using Constants = std::initializer_list<std::pair<const char*, int>>;
// All that comes before the kernels' own text.
std::string preamble(const Multiplication& multiplication, Constants constants);

// Forward, or the data gradient.
std::optional<Draft> draft_convolution(const kernels::ConvolutionOperands& c, const Resources& resources);
std::optional<Draft> draft_weight_gradient(const kernels::ConvolutionOperands& c, const Resources& resources);

}  // namespace cortado::cuda::hopper
