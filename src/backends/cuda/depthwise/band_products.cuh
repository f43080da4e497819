// Depthwise convolutions as products on tensor cores. This text is compiled at run time, after banded_layout.h.
//
// A row of the filter is a banded (Toeplitz) matrix that takes some runs of inputs to one run of outputs. A warp has
// one channel, and multiplies that matrix with one row from each of 16 strips. The weight gradient is the product of
// such rows of x and dy, summed along its diagonals.
//
// The host defines Element, IS_WEIGHT_GRADIENT, OPERANDS as the types of the instruction, the filter's kRowTaps and
// kColumnTaps, the kStripRows and kTileRuns of a warp's tile, and kBandRows of the filter that it takes at once.
// A source of runs has load(runs, row), and may_hold(row, run), which is false where it is known to have only zeros.
using namespace cortado::cuda::depthwise;
using namespace cortado::cuda::depthwise::banded;

constexpr int kSpan = span_of(kColumnTaps), kPairs = (kSpan + 1) / 2, kInputRuns = kTileRuns + kSpan - 1;

// A run from each strip is two squares of 8 x 8. The weight gradient sums over the strips, so it has them transposed.
typedef unsigned Runs[2];

// sums [16, 8] += left [16, 16] * right [16, 8]
__device__ __forceinline__ void multiply_add(float (&sums)[4], const unsigned (&left)[4], const unsigned (&right)[2]) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col." OPERANDS
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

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

// sums [16, 8] += left [16, 8] * right [8, 8]
__device__ __forceinline__ void multiply_add_half(float (&sums)[4], const Runs& left, unsigned right) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col." OPERANDS " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(right));
}

template <typename Input>
__device__ __forceinline__ void convolve_plane(TileSums& sums, const Input& input, const unsigned* words) {
  const int lane = threadIdx.x % 32;
  unsigned bands[kRowTaps][kSpan];
  EACH(i, kStripRows + kRowTaps - 1) {
    Runs x[kInputRuns];
    input.load(x, i);
    if (i < kRowTaps) {
      EACH(run, kSpan) {
        const unsigned word = 8 * run + lane % 4 * 2 - lane / 4 + 1;
        bands[i][run] = words[i * kRowWords + min(word, kRowWords - 1U)];
      }
    }
    EACH(pair, kPairs) EACH(run, kTileRuns) EACH(row, kStripRows) {
      if (i - row < 0 || i - row >= kRowTaps) continue;
      const unsigned* band = &bands[i - row][2 * pair];
      const Runs* near = &x[run + 2 * pair];
      const bool has_first = Input::may_hold(i, run + 2 * pair);
      const bool has_second = 2 * pair + 1 < kSpan && Input::may_hold(i, run + 2 * pair + 1);
      if (has_first && has_second) {
        multiply_add(sums[row][run], {near[0][0], near[0][1], near[1][0], near[1][1]}, {band[0], band[1]});
      } else if (has_first || has_second) {
        multiply_add_half(sums[row][run], near[has_second], band[has_second]);
      }
    }
  }
}

#else

constexpr int kBands = (kRowTaps + kBandRows - 1) / kBandRows;
// For each row of the band, the products of 16 kPairs columns of x with 8 of dy.
typedef float Products[kBandRows][kPairs][4];
constexpr int kProductsOfRow = kPairs * 16 * 8;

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
      multiply_add(sums[i - row][pair], {x[first][0], x[second][0], x[first][1], x[second][1]}, dy[row][run]);
    }
  }
}

// Calls take(row of the band, column of the filter, sum) in one thread for each. `matrix` is the warp's own.
template <typename Take>
__device__ __forceinline__ void sum_diagonals(const Products& sums, float* matrix, Take take) {
  const int lane = threadIdx.x % 32;
  EACH(row, kBandRows) {
    EACH(pair, kPairs) EACH(i, 4) matrix[(2 * pair + i / 2) * 64 + 2 * lane + i % 2] = sums[row][pair][i];
    __syncwarp();
    for (int column = lane; column < kColumnTaps; column += 32) {
      float sum = 0;
      EACH(i, 8) sum += matrix[(column + i) * 8 + i];
      take(row, column, sum);
    }
    __syncwarp();
  }
}

#endif
