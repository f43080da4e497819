#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "backends/cuda/narrow/layout.h"
#include "kernels/plain_convolution.h"

// Convolutions on the tensor cores of compute capability 8.0 and later, whose products have only 8 channels of the
// result. So they waste little on few channels and narrow groups, at any stride or dilation. They are compiled for each
// shape of an image. All of this can be worked out without a GPU.
namespace cortado::cuda::narrow {

bool is_covered(const kernels::ConvolutionOperands& c);

// A convolution in the terms of layout.h, before it is cut into tiles.
struct Problem {
  explicit Problem(const kernels::ConvolutionOperands& c);

  // How many outputs a strip has along an axis.
  int length(int axis) const;
  int phases() const { return lines[0].phases * lines[1].phases * lines[2].phases; }
  int vector() const { return 16 / static_cast<int>(size_of(dtype)); }  // in channels
  // Of a band of so many groups.
  int input_vectors(int joined) const;
  int output_runs(int joined) const;

  std::array<Line, 3> lines{};  // planes, rows, columns
  Channels input{}, output{};
  int groups;
  int64_t strips;
  DType dtype, result_type;
  bool is_turned, is_weight_gradient, has_bias, has_relu;
};

// What is free to choose.
struct Sizes {
  int joined = 1, runs = 1, vectors = 1;           // the groups of a band, and the size of a slice and of a chunk
  int strips = 1, planes = 1, columns = 1;         // of a tile
  int warp_rows = 1, storeys = 1;                  // a tile has as many rows as so many warps
  int sheaves = 1, teams = 1;                      // see weight_gradient.cuh
  int splits = 1;                                  // see convolution.cuh
  bool keeps_weights = false;                      // those of all chunks, in shared memory
  int stages = 2, resident_blocks = 1, parts = 1;  // the last is of the blocks that share the tiles
};

// All that follows from the sizes.
struct Design {
  Design(const Problem& problem, const Sizes& sizes);

  int row_lines() const;
  int terms() const { return lines[0].taps * lines[2].taps * sizes.vectors; }
  int team_warps() const;
  int threads() const;
  int thread_sums() const;
  // That are not just other parts.
  int64_t blocks() const { return int64_t{bands} * slices * (problem.is_weight_gradient ? chunks : sizes.splits); }
  int64_t chunk_weight_bytes() const;
  int64_t shared_bytes() const;
  // The scratch holds these two.
  int64_t fragment_bytes() const;
  int64_t partial_bytes() const;

  std::string name() const;
  std::string text() const;

  Problem problem;
  Sizes sizes;
  std::array<Line, 3> lines;
  Channels input, output;
  int bands, slices, chunks;  // the last is of one split
  int64_t tiles;
};

}  // namespace cortado::cuda::narrow
