// Where the tiles and the weights lie. This text is compiled at run time, after arguments.h.
using namespace cortado::cuda::hopper;

struct Tile {
  int image, top, left;
};

__device__ __forceinline__ Tile tile_at(const Tiling& tiling, int index, int height) {
  const int row = index / tiling.across;
  return {row / tiling.down, row % tiling.down * height, index % tiling.across * kTileWidth};
}

// With groups, a block of a's channels meets only the same channels of b.
__device__ __forceinline__ int first_b_of(const WeightLayout& layout, int a_block) {
  return layout.groups > 1 ? a_block * kWarpgroupChannels : 0;
}

// -1 if the channels lie in different groups, or past the last.
__device__ __forceinline__ int weight_at(const WeightLayout& layout, int a, int b, int row, int column) {
  const unsigned channel = layout.a_is_x ? a : b, filter = layout.a_is_x ? b : a;
  const unsigned group = channel / layout.group_channels;
  if (group >= layout.groups || group != filter / layout.group_filters) return -1;
  return layout.origin + filter * layout.filter_step + row * layout.row_step + column * layout.column_step +
         channel % layout.group_channels;
}
