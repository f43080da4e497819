#pragma once

#include <cstddef>
#include <vector>

#include "backends/cuda/hopper/arguments.h"
#include "kernels/plain_convolution.h"

namespace cortado::cuda::hopper {

constexpr int divide_up(int a, int b) { return (a - 1) / b + 1; }

// The copy engine's limits, in elements of an axis: from one that a box takes to the next, and from its first to its
// end.
constexpr int kLongestStep = 8, kLongestBox = 256;
constexpr bool fits_in_box(int count, int step) { return (count - 1) * step < kLongestBox; }

// The copy engine moves whole vectors.
inline bool has_vectors(const void* address, int channels, DType dtype) {
  return reinterpret_cast<uintptr_t>(address) % 16 == 0 && channels * size_of(dtype) % 16 == 0;
}

inline int line_of(DType dtype) { return kLineBytes / static_cast<int>(size_of(dtype)); }

// x or y of a convolution, or every other row or column of it.
struct Images {
  std::byte* address;
  DType dtype;
  int count, height, width, channels;
  int64_t image_bytes, row_bytes, pixel_bytes;  // from one to the next
  int planes = 1;                               // of each image, which are image_bytes / planes apart

  int element_bytes() const { return static_cast<int>(size_of(dtype)); }
};

struct FilterAxis {
  int taps, pad;
  int step;  // in the weights, from one tap to the next
  int dilation = 1;

  // The padding of the convolution in the opposite direction.
  int turned_pad() const { return (taps - 1) * dilation - pad; }
};

// A convolution at stride 1, in any direction.
struct Problem {
  ConvolutionOp::Kind kind;
  Images x, y;
  FilterAxis planes, rows, columns;
  void* weights;
  int first_weight, filter_size, groups;
  DType result_type;
  const void* bias;
  bool relu;

  // How many channels of b a block of a's meets at most, from first_b_of() on.
  int channels_met(bool a_is_x) const;
  // How many planes of `images` share a warpgroup's rows; see stack.cuh.
  int stack_for(const Images& images) const;
  // The planes are turned with the columns.
  WeightLayout weight_layout(bool a_is_x, bool turn_rows, bool turn_columns) const;
  // The same convolution with the rows as planes, so that they stack, and the images as rows. Itself if they would not.
  Problem with_stacked_rows() const;
  // The same convolution with the filter's only axis as the rows, whose taps share a product in the weight gradient.
  Problem with_taps_along_rows() const;
  Tiling tiling(int images, int stacks, int height, int width, int tile_height) const;
};

// Lines are taken as the rows of one image.
kernels::ConvolutionOperands::Axis rows_of(const kernels::ConvolutionOperands& c);

// The problems that make up a convolution; none if the kernels do not cover it. A gradient at stride 2 falls into one
// for each of x's four lattices, which meet different taps.
std::vector<Problem> problems_of(const kernels::ConvolutionOperands& c);

}  // namespace cortado::cuda::hopper
