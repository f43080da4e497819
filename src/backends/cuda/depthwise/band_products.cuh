// Depthwise convolutions as products on tensor cores. This text is compiled at run time, after warp_products.cuh
// and banded_layout.h.
//
// A row of the filter is a banded (Toeplitz) matrix that takes some runs of inputs to one run of outputs. A warp has
// one channel, and multiplies that matrix with one row from each of 16 strips. The weight gradient is the product of
// such rows of x and dy, summed along its diagonals.
//
// A run may also be a box of eight pixels, such as 2 x 2 x 2, whose matrices have fewer zeros. Tiles and bands then
// count rows and planes of runs.
//
// The host defines Element, IS_WEIGHT_GRADIENT, the filter's kRowTaps and kColumnTaps, a run's kRunPlanes, kRunRows and
// kRunColumns, the kStripRows and kTileRuns of a warp's tile, and the kBandRows that it takes at once.
// A source of runs has load(runs, row), and may_hold(row, run), which is false where it is known to have only zeros.
using namespace cortado::cuda::depthwise;
using namespace cortado::cuda::depthwise::banded;

constexpr int kRowSpan = span_of(kRowTaps, kRunRows), kSpan = span_of(kColumnTaps, kRunColumns);
constexpr int kPairs = (kSpan + 1) / 2, kInputRuns = kTileRuns + kSpan - 1;

// Where a run has its pixel of this number.
struct Place {
  int plane, row, column;

  __device__ constexpr explicit Place(unsigned pixel)
      : plane(pixel / kRunColumns / kRunRows), row(pixel / kRunColumns % kRunRows), column(pixel % kRunColumns) {}
};

// A run from each strip is two squares of 8 x 8. The weight gradient sums over the strips, so it has them transposed.
typedef unsigned Runs[2];

// The lower or the upper half of each word.
__device__ __forceinline__ unsigned halves(unsigned a, unsigned b, int which) {
  return __byte_perm(a, b, which == 0 ? 0x5410 : 0x7632);
}

// One of the eight channels of four pixels.
__device__ __forceinline__ uint2 channel_of(const Pack<Element, 8> (&pixels)[4], int channel) {
  const auto pair = [&](int first) INLINED {
    return halves(pixels[first].words[channel / 2], pixels[first + 1].words[channel / 2], channel % 2);
  };
  return make_uint2(pair(0), pair(2));
}

// One of the four pixels of eight channels.
__device__ __forceinline__ uint4 pixel_of(const uint2 (&channels)[8], int pixel) {
  const auto pair = [&](int first) INLINED {
    const uint2 a = channels[first], b = channels[first + 1];
    return pixel < 2 ? halves(a.x, b.x, pixel % 2) : halves(a.y, b.y, pixel % 2);
  };
  return make_uint4(pair(0), pair(2), pair(4), pair(6));
}

#if !IS_WEIGHT_GRADIENT

constexpr int kRowWords = words_of(kColumnTaps);
typedef float TileSums[kStripRows][kTileRuns][4];

// The input and the output whose weight a lane holds. Its word also has that of the next input.
__device__ __forceinline__ Place input_of_lane() { return Place(threadIdx.x % 4 * 2); }
__device__ __forceinline__ Place output_of_lane() { return Place(threadIdx.x % 32 / 4); }

// `words` starts at the row of the filter that lies between those two.
template <typename Input>
__device__ __forceinline__ void convolve_plane(TileSums& sums, const Input& input, const unsigned* words) {
  unsigned bands[kRowSpan][kSpan];
  EACH(i, kStripRows + kRowSpan - 1) {
    Runs x[kInputRuns];
    input.load(x, i);
    if (i < kRowSpan) {
      EACH(run, kSpan) {
        const unsigned word = kRunColumns * run + input_of_lane().column - output_of_lane().column + 1;
        bands[i][run] = words[i * kRunRows * kRowWords + min(word, kRowWords - 1U)];
      }
    }
    EACH(pair, kPairs) EACH(run, kTileRuns) EACH(row, kStripRows) {
      if (i - row < 0 || i - row >= kRowSpan) continue;
      const unsigned* band = &bands[i - row][2 * pair];
      const Runs* near = &x[run + 2 * pair];
      const bool has_first = Input::may_hold(i, run + 2 * pair);
      const bool has_second = 2 * pair + 1 < kSpan && Input::may_hold(i, run + 2 * pair + 1);
      if (has_first && has_second) {
        warp::multiply_add(sums[row][run], {near[0][0], near[0][1], near[1][0], near[1][1]}, band[0], band[1]);
      } else if (has_first || has_second) {
        warp::multiply_add(sums[row][run], near[has_second], band[has_second]);
      }
    }
  }
}

#else

constexpr int kBands = (kRowSpan + kBandRows - 1) / kBandRows;
// For each row of the band, the products of 16 kPairs columns of x with 8 of dy.
typedef float Products[kBandRows][kPairs][4];
constexpr int kProductsOfRow = kPairs * 16 * 8;
// Where runs are several rows high, a tap meets two rows of them. There is then only one band.
constexpr int kRowsOfTap = kRunRows > 1 ? 2 : 1, kSharedProducts = kRowsOfTap * kProductsOfRow;
static_assert(kRowsOfTap == 1 || kBands == 1);

template <typename Input, typename Output>
__device__ __forceinline__ void add_products(Products& sums, const Input& input, const Output& output) {
  Runs dy[kStripRows][kTileRuns];
  EACH(i, kStripRows + kBandRows - 1) {
    Runs x[kInputRuns];
    input.load(x, i);
    if (i < kStripRows) output.load(dy[i], i);
    EACH(run, kTileRuns) EACH(pair, kPairs) EACH(row, kStripRows) {
      // An odd span has half a pair, and no tap reads the other half's products.
      const int first = run + 2 * pair, second = run + min(2 * pair + 1, kSpan - 1);
      if (i - row < 0 || i - row >= kBandRows || !(Input::may_hold(i, first) || Input::may_hold(i, second))) continue;
      warp::multiply_add(sums[i - row][pair], {x[first][0], x[second][0], x[first][1], x[second][1]}, dy[row][run][0],
                         dy[row][run][1]);
    }
  }
}

// Calls give(plane, row, column, sum) in one thread for each tap of the band. Where runs have several planes, as many
// before the band's own get a share too. `matrices` is the warp's own, and holds kSharedProducts.
template <typename Give>
__device__ __forceinline__ void sum_diagonals(const Products& sums, float* matrices, Give give) {
  constexpr int kEarlierPlanes = kRunPlanes > 1 ? kRunPlanes : 0;
  const int lane = threadIdx.x % 32;
  const auto matrix = [&](unsigned row) INLINED { return matrices + row % kRowsOfTap * kProductsOfRow; };
  EACH(last, kBandRows + kRowsOfTap - 1) {
    EACH(pair, kPairs) EACH(i, 4) {
      matrix(last)[(2 * pair + i / 2) * 64 + 2 * lane + i % 2] = last < kBandRows ? sums[last][pair][i] : 0;
    }
    const int first = last - (kRowsOfTap - 1);
    if (first < 0) continue;
    __syncwarp();
    for (unsigned tap = lane; tap < (kEarlierPlanes + kRunPlanes) * kRunRows * kColumnTaps; tap += 32) {
      unsigned rest = tap;
      const unsigned column = take(rest, kColumnTaps), row = take(rest, kRunRows);
      const int plane = rest - kEarlierPlanes;
      float sum = 0;
      EACH(pixel, 8) {
        const Place dy(pixel);
        const unsigned z = dy.plane + plane, y = dy.row + row, x = dy.column + column;
        const unsigned input = x / kRunColumns * 8 + (z * kRunRows + y % kRunRows) * kRunColumns + x % kRunColumns;
        if (z < kRunPlanes) sum += matrix(first + y / kRunRows)[input * 8 + pixel];
      }
      give(plane, first * kRunRows + row, column, sum);
    }
    __syncwarp();
  }
}

#endif
