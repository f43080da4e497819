// What the host and the kernels of this folder agree on. NVRTC reads it too, so it includes nothing.
#pragma once

namespace cortado::cuda::hopper {

constexpr int kWarpgroupThreads = 128;  // a warpgroup, which multiplies together
constexpr int kWarpgroupChannels = 64;  // the rows of its product
constexpr int kTileWidth = 8;           // in pixels
constexpr int kLineBytes = 128;         // of a pixel, that the widest swizzle spans
constexpr int kSwizzleAlignment = 1024;

// A CUtensorMap.
struct alignas(64) TensorMap {
  unsigned long long words[16];
};

// How a batch of images is cut into tiles, which are numbered row by row, and then plane by plane. Under a dilation, a
// tile's pixels lie that many apart, so that to the kernels the filter has no holes.
struct Tiling {
  int across, down, deep, count;
  int row_step, column_step;
};

// Where the weight for two channels, a and b, and a tap lies. Along an axis that is turned round, the step is negative.
struct WeightLayout {
  int origin, filter_step, plane_step, row_step, column_step;
  int planes;  // of the filter
  int groups, group_channels, group_filters;
  bool a_is_x;
};

// A block of a's channels meets only those of b that lie in its groups. This is the start of the first one's vector.
constexpr int first_b_of(const WeightLayout& layout, int a_block) {
  const int a_width = layout.a_is_x ? layout.group_channels : layout.group_filters;
  const int b_width = layout.a_is_x ? layout.group_filters : layout.group_channels;
  return layout.groups == 1 ? 0 : a_block * kWarpgroupChannels / a_width * b_width / 8 * 8;
}

constexpr int kConvolvingWarpgroups = 2, kConvolutionThreads = (kConvolvingWarpgroups + 1) * kWarpgroupThreads;
constexpr int kPieceBytes = 8 << 10;  // of a tile's results, which leave through shared memory
constexpr int kPiecesPerWarpgroup = 2;
constexpr int kPiecePadding =
    16;  // of each pixel, on the way to an epilogue; it spreads a warp's writes over all banks

// a is a channel of the output, and b one of the input.
struct ConvolutionArguments {
  TensorMap input, output;
  const void *weights, *bias;
  void* packed_weights;
  void* partials;  // where blocks share the sums of a tile
  WeightLayout layout;
  Tiling tiling;
  int a_channels, a_blocks, chunks, splits;
  int planes, height, width;       // of the output
  int plane_taps, plane_dilation;  // of the input, that a stack of planes reads
  int front, top, left;            // of the first tap of the first pixel
  bool relu;
};

constexpr int kMostBandColumns = 3, kMostBands = 4;
constexpr int kMostMergeLanes = 16;

// Neighbouring columns of the filter, which one block works on with a warpgroup for each.
struct Band {
  int first_column, columns;
  int splits;  // blocks that share the tiles
  int first_block, first_partial;
};

// a and b are x and dy, either way round.
struct WeightGradientArguments {
  TensorMap a, b;
  void *partials, *result;
  WeightLayout layout;
  Tiling tiling;
  Band bands[kMostBands];
  int a_blocks, b_blocks, channel_blocks;  // the last counts each stack of the filter's planes apart
  int plane_dilation;
  int a_front, a_left, b_top;
};

}  // namespace cortado::cuda::hopper
