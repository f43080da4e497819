// The products of band_products.cuh at stride 1, on tiles in shared memory. This text is compiled at run time, after
// banded_tiles.cuh. The host also defines kIsTurned.

template <typename From>
struct SharedRuns {
  __device__ static constexpr bool may_hold(int /*row*/, int /*run*/) { return true; }

  template <int kCount>
  __device__ __forceinline__ void load(Runs (&runs)[kCount], int row) const {
    constexpr Planes kPlanes = From::planes();
    const int lane = threadIdx.x % 32;
    const uint4* own = From::plane(threadIdx.x / 32) + lane % kStrips * kPlanes.strip_offset();
    const unsigned first = warp::in_shared(own + kPlanes.row_offset(row));
    EACH(i, kCount) warp::load_squares<IS_WEIGHT_GRADIENT>(runs[i][0], runs[i][1], first + 16 * i);
  }
};

#if !IS_WEIGHT_GRADIENT

constexpr int kFilterRows = Depth::kTaps * Rows::kTaps;

__device__ __forceinline__ void share_filter(unsigned* words, const Arguments& p) {
  constexpr int kTaps = kFilterRows * Columns::kTaps;
  const int channel = blockIdx.x * kSlice + threadIdx.x / 32;
  const Element* filter = static_cast<const Element*>(p.weights) + channel * kTaps;
#pragma unroll 4
  for (int i = threadIdx.x % 32; i < kFilterRows * kRowWords; i += 32) {
    const auto weight = [&](unsigned column) -> unsigned {
      const int tap = i / kRowWords * Columns::kTaps + column;
      return channel < kChannels && column < Columns::kTaps ? filter[kIsTurned ? kTaps - 1 - tap : tap].bits : 0;
    };
    words[i] = weight(i % kRowWords - 1) | weight(i % kRowWords) << 16;
  }
}

__device__ __forceinline__ void share_results(const TileSums& sums) {
  constexpr Planes kPlanes = OutputTile::planes();
  const int lane = threadIdx.x % 32;
  EACH(row, kStripRows) EACH(run, kTileRuns) EACH(square, 2) {
    uint4* to = OutputTile::plane(threadIdx.x / 32) + (8 * square + lane / 4) * kPlanes.strip_offset();
    reinterpret_cast<unsigned*>(to + kPlanes.row_offset(row) + run)[lane % 4] =
        word(static_cast<Element*>(nullptr), sums[row][run], square);
  }
}

// The blocks of a slice share the tiles.
extern "C" __global__ void __launch_bounds__(kBlockThreads) convolve(const GRID_CONSTANT Arguments p) {
  unsigned* const words =
      reinterpret_cast<unsigned*>(OutputTile::plane(kSlice)) + threadIdx.x / 32 * kFilterRows * kRowWords;
  InputTile input;
  input.fetch(p.input, blockIdx.z);
  share_filter(words, p);
#pragma unroll 1
  for (int tile = blockIdx.z; tile < p.tiles; tile += p.parts) {
    TileSums sums = {};
#pragma unroll 1
    for (int plane_tap = 0; plane_tap < Depth::kTaps; ++plane_tap) {
      const bool is_last = plane_tap == Depth::kTaps - 1;
      input.share();
      __syncthreads();
      input.fetch(p.input, is_last ? tile + p.parts : tile, is_last ? 0 : plane_tap + 1);
      convolve_plane(sums, SharedRuns<InputTile>(), words + plane_tap * Rows::kTaps * kRowWords);
      if (is_last) share_results(sums);
      __syncthreads();
    }
    OutputTile::write(p.output, tile);
  }
}

#else

// A block takes a slice at kBandRows rows of one plane of the filter, and a part of the tiles.
extern "C" __global__ void __launch_bounds__(kBlockThreads) sum_tiles(const GRID_CONSTANT Arguments p) {
  const int plane_tap = blockIdx.y / kBands, first_row = blockIdx.y % kBands * kBandRows;
  admit_successor();
  InputTile x;
  OutputTile dy;
  x.fetch(p.input, blockIdx.z, plane_tap, first_row);
  dy.fetch(p.output, blockIdx.z);
  Products sums = {};
#pragma unroll 1
  for (int tile = blockIdx.z; tile < p.tiles; tile += p.parts) {
    x.share();
    dy.share();
    __syncthreads();
    x.fetch(p.input, tile + p.parts, plane_tap, first_row);
    dy.fetch(p.output, tile + p.parts);
    add_products(sums, SharedRuns<InputTile>(), SharedRuns<OutputTile>());
    __syncthreads();
  }

  const int warp = threadIdx.x / 32, channel = blockIdx.x * kSlice + warp;
  sum_diagonals(sums, reinterpret_cast<float*>(shared) + warp * kSharedProducts,
                [&](int /*plane*/, int row, int column, float sum) INLINED {
                  const int tap = (plane_tap * Rows::kTaps + first_row + row) * Columns::kTaps + column;
                  if (channel < kChannels && first_row + row < Rows::kTaps) {
                    p.scratch[(blockIdx.z * p.all_taps + tap) * kChannels + channel] = sum;
                  }
                });
}

#endif
