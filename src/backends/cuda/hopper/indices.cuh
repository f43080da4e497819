// Where the tiles and the weights lie. This text is compiled at run time, after arguments.h.
using namespace cortado::cuda;
using namespace cortado::cuda::hopper;

struct Tile {
  int image, top, left, plane;
};

// Neighbouring tiles interleave, if their pixels are a step apart.
__device__ __forceinline__ int tile_start(int index, int size, int step) {
  return step == 1 ? index * size : index / step * step * size + index % step;
}

__device__ __forceinline__ Tile tile_at(const Tiling& tiling, int index, int height) {
  const int row = index / tiling.across, plane = row / tiling.down;
  const int image = tiling.deep == 1 ? plane : plane / tiling.deep;
  return {image, tile_start(row % tiling.down, height, tiling.row_step),
          tile_start(index % tiling.across, kTileWidth, tiling.column_step), plane - image * tiling.deep};
}

// -1 if the channels lie in different groups or past the last, or the filter has no such plane.
__device__ __forceinline__ int weight_at(const WeightLayout& layout, int a, int b, int plane, int row, int column) {
  const unsigned channel = layout.a_is_x ? a : b, filter = layout.a_is_x ? b : a;
  const unsigned group = channel / layout.group_channels;
  if (group >= layout.groups || group != filter / layout.group_filters) return -1;
  if (plane < 0 || plane >= layout.planes) return -1;
  return layout.origin + filter * layout.filter_step + plane * layout.plane_step + row * layout.row_step +
         column * layout.column_step + channel % layout.group_channels;
}
