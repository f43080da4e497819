// Depthwise convolutions at stride 1 on tensor cores. This text is compiled at run time, after banded_tiles.cuh.
//
// A row of the filter is a banded (Toeplitz) matrix that takes some runs of inputs to one run of outputs. A warp has
// one channel, and multiplies that matrix with one row from each of the tile's 16 strips. The weight gradient is the
// product of such rows of x and dy, summed along its diagonals.
//
// The host also defines IS_WEIGHT_GRADIENT, kIsTurned, and OPERANDS as the types of the instruction.

// A run from each strip is two squares of 8 x 8. The weight gradient sums over the strips, so it has them transposed.
typedef unsigned Runs[2];

template <typename From, int kCount>
__device__ __forceinline__ void load_row(Runs (&runs)[kCount], int row) {
  constexpr Planes kPlanes = From::planes();
  const int lane = threadIdx.x % 32;
  const uint4* own = From::plane(threadIdx.x / 32) + lane % kStrips * kPlanes.strip_offset();
  const auto first = static_cast<unsigned>(__cvta_generic_to_shared(own + kPlanes.row_offset(row)));
  EACH(i, kCount) {
    if constexpr (IS_WEIGHT_GRADIENT) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                   : "=r"(runs[i][0]), "=r"(runs[i][1])
                   : "r"(first + 16 * i));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                   : "=r"(runs[i][0]), "=r"(runs[i][1])
                   : "r"(first + 16 * i));
    }
  }
}

// sums [16, 8] += left [16, 16] * right [16, 8]
__device__ __forceinline__ void multiply_add(float (&sums)[4], const unsigned (&left)[4], const unsigned (&right)[2]) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col." OPERANDS
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

#if !IS_WEIGHT_GRADIENT

constexpr int kRowWords = words_of(Columns::kTaps), kFilterRows = Depth::kTaps * Rows::kTaps;

// sums [16, 8] += left [16, 8] * right [8, 8]
__device__ __forceinline__ void multiply_add_half(float (&sums)[4], const Runs& left, unsigned right) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col." OPERANDS " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(right));
}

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

__device__ __forceinline__ void convolve_plane(float (&sums)[kStripRows][kTileRuns][4], const unsigned* words) {
  const int lane = threadIdx.x % 32;
  unsigned bands[Rows::kTaps][kSpan];
  EACH(i, kStripRows + Rows::kTaps - 1) {
    Runs x[kInputRuns];
    load_row<InputTile>(x, i);
    if (i < Rows::kTaps) {
      EACH(run, kSpan) {
        const unsigned word = 8 * run + lane % 4 * 2 - lane / 4 + 1;
        bands[i][run] = words[i * kRowWords + min(word, kRowWords - 1U)];
      }
    }
    EACH(pair, (kSpan + 1) / 2) EACH(run, kTileRuns) EACH(row, kStripRows) {
      if (i - row < 0 || i - row >= Rows::kTaps) continue;
      const unsigned* band = &bands[i - row][2 * pair];
      const Runs* near = &x[run + 2 * pair];
      if (2 * pair + 1 < kSpan) {
        multiply_add(sums[row][run], {near[0][0], near[0][1], near[1][0], near[1][1]}, {band[0], band[1]});
      } else {
        multiply_add_half(sums[row][run], near[0], band[0]);
      }
    }
  }
}

__device__ __forceinline__ void share_results(const float (&sums)[kStripRows][kTileRuns][4]) {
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
    float sums[kStripRows][kTileRuns][4] = {};
#pragma unroll 1
    for (int plane_tap = 0; plane_tap < Depth::kTaps; ++plane_tap) {
      const bool is_last = plane_tap == Depth::kTaps - 1;
      input.share();
      __syncthreads();
      input.fetch(p.input, is_last ? tile + p.parts : tile, is_last ? 0 : plane_tap + 1);
      convolve_plane(sums, words + plane_tap * Rows::kTaps * kRowWords);
      if (is_last) share_results(sums);
      __syncthreads();
    }
    OutputTile::write(p.output, tile);
  }
}

#else

constexpr int kPairs = (kSpan + 1) / 2;
// For each row of the band, the products of 16 kPairs columns of x with 8 of dy.
typedef float Products[kBandRows][kPairs][4];

__device__ __forceinline__ void add_products(Products& sums) {
  Runs dy[kStripRows][kTileRuns];
  EACH(i, kStripRows + kBandRows - 1) {
    Runs x[kInputRuns];
    load_row<InputTile>(x, i);
    if (i < kStripRows) load_row<OutputTile>(dy[i], i);
    EACH(run, kTileRuns) EACH(pair, kPairs) EACH(row, kStripRows) {
      if (i - row < 0 || i - row >= kBandRows) continue;
      // An odd span has half a pair, and no tap reads the other half's products.
      const Runs &first = x[run + 2 * pair], &second = x[run + min(2 * pair + 1, kSpan - 1)];
      multiply_add(sums[i - row][pair], {first[0], second[0], first[1], second[1]}, dy[row][run]);
    }
  }
}

// A block takes a slice at kBandRows rows of one plane of the filter, and a part of the tiles.
extern "C" __global__ void __launch_bounds__(kBlockThreads) sum_tiles(const GRID_CONSTANT Arguments p) {
  constexpr int kBands = (Rows::kTaps + kBandRows - 1) / kBandRows;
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
    add_products(sums);
    __syncthreads();
  }

  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, channel = blockIdx.x * kSlice + warp;
  float* const matrix = reinterpret_cast<float*>(shared) + warp * kPairs * 16 * 8;
  EACH(row, kBandRows) {
    EACH(pair, kPairs) EACH(i, 4) matrix[(2 * pair + i / 2) * 64 + 2 * lane + i % 2] = sums[row][pair][i];
    __syncwarp();
    for (int column = lane; column < Columns::kTaps; column += 32) {
      float sum = 0;
      EACH(i, 8) sum += matrix[(column + i) * 8 + i];
      const int tap = (plane_tap * Rows::kTaps + first_row + row) * Columns::kTaps + column;
      if (channel < kChannels && first_row + row < Rows::kTaps) {
        p.scratch[(blockIdx.z * p.all_taps + tap) * kChannels + channel] = sum;
      }
    }
    __syncwarp();
  }
}

#endif
