// A convolution or its data gradient. This text is compiled at run time, after tiles.cuh.
//
// A warp has kWarpRows rows of one line, and multiplies two terms of each pixel at a time with the weights of a run. A
// long sum over few pixels is split among blocks. The host also defines kSplits, the kChunks of each, kKeepsWeights,
// kWidestPiece, kUnrolledSteps, kHasBias, kHasRelu and kLeastBlocks.

constexpr int kSteps = (Term::kCount + 1) / 2;
constexpr int kChunkVectors = kSteps * kRowTaps * kRuns * kFragmentBytes / 16;  // of the weights

typedef float Sums[kWarpRows][kRuns][4];

// A thread gets two columns of each run. The runs of a piece share them out so that its channels lie side by side.
__device__ constexpr int runs_of_piece(int run) {
  int runs = kWidestPiece;
  while (run >= kRuns / runs * runs) runs /= 2;
  return runs;
}

// A channel of the output, at one phase.
struct Result {
  unsigned channel, phase;

  __device__ __forceinline__ Result(int band, int slice, int run, int column) {
    const int runs = runs_of_piece(run);
    phase = (slice * kRuns + run / runs * runs) * kRunChannels + (column / 2 * runs + run % runs) * 2 + column % 2;
    channel = band * channels(false).band + take(phase, channels(false).band);
  }
};

// Lays the weights out as [band][slice][chunk][step][row][run], and then as the lanes need them. The grid's y counts
// what the x of convolve() does.
extern "C" __global__ void __launch_bounds__(kPackThreads) pack(const GRID_CONSTANT Arguments p) {
  const unsigned at = blockIdx.x * kPackThreads + threadIdx.x;
  unsigned chunk = at, band = blockIdx.y;
  const int half = take(chunk, 2), lane = take(chunk, 32), run = take(chunk, kRuns), row = take(chunk, kRowTaps);
  const Term term(2 * take(chunk, kSteps) + half);
  const int split = take(band, kSplits), slice = take(band, kSlices);
  const Result result(band, slice, run, lane / 4);
  const int vector = (split * kChunks + chunk) * channels(true).vectors + term.vector;
  await_inputs();
  admit_successor();
  if (chunk >= kChunks) return;

  float weights[kVector / 4];
  EACH(i, kVector / 4) {
    const unsigned input = first_channel<true>(band) + vector * kVector + lane % 4 * (kVector / 4) + i;
    const int from = weight_at(band, input, result.channel, term, row, result.phase);
    weights[i] = from >= 0 ? widen(static_cast<const Element*>(p.weights)[from]) : 0;
  }
  static_cast<unsigned*>(p.fragments)[blockIdx.y * kChunks * kChunkVectors * 4 + at] =
      rounded(word(static_cast<const Element*>(nullptr), weights, 0));
}

__device__ __forceinline__ int first_pixel() { return threadIdx.x / 32 % kLines * kLinePixels; }
__device__ __forceinline__ int first_row() { return threadIdx.x / 32 / kLines * kWarpRows; }

__device__ __forceinline__ void add_chunk(Sums& sums, int box, int corner, int weights) {
  const int lane = threadIdx.x % 32;
#pragma unroll kUnrolledSteps
  for (int step = 0; step < kSteps; ++step) {
    const int first = box + (lane < 16 ? Term(2 * step) : Term(2 * step + 1)).place(corner);
    const uint2* const fragments =
        reinterpret_cast<const uint2*>(shared + weights) + step * kRowTaps * kRuns * 32 + lane;
    uint2 filter[kRowTaps][kRuns];
    EACH(i, kWarpInputRows) {
      unsigned inputs[4];
      load_squares(inputs, first + i * kRowPitch<true>);
      EACH(j, 4) inputs[j] = rounded(inputs[j]);
      if (i < kRowTaps) EACH(run, kRuns) filter[i][run] = fragments[(i * kRuns + run) * 32];
      EACH(row, kWarpRows) {
        const int tap = i - row * kRowStride;
        if (tap >= 0 && tap < kRowTaps) EACH(run, kRuns) multiply_add(sums[row][run], inputs, filter[tap][run]);
      }
    }
  }
}

template <int kRun = 0>
__device__ __forceinline__ void store_sums(const Arguments& p, const Sums& sums, const PixelTile& tile, int band,
                                           int slice) {
  constexpr int kCount = 2 * runs_of_piece(kRun);
  const int lane = threadIdx.x % 32;
  const Result result(band, slice, kRun, lane % 4 * 2);
  float bias[kCount] = {};
  if (kHasBias && result.channel < channels(false).all) {
    EACH(i, kCount) bias[i] = widen(static_cast<const Element*>(p.bias)[result.channel + i]);
  }
  EACH(half, 2) {
    const Column<false> to =
        tile.column_at<false>(p, first_pixel() + 8 * half + lane / 4, first_row(), result.channel, result.phase);
    EACH(row, kWarpRows) {
      float piece[kCount];
      EACH(i, kCount) {
        piece[i] = sums[row][kRun + i / 2][2 * half + i % 2];
        if (kHasBias) piece[i] += bias[i];
        if (kHasRelu) piece[i] = fn_relu(piece[i]);
      }
      if (to.has(row)) store(static_cast<Element*>(p.output) + to.offset(row), piece);
    }
  }
  if constexpr (kRun + kCount / 2 < kRuns) store_sums<kRun + kCount / 2>(p, sums, tile, band, slice);
}

// Of this thread, for one tile of one split of a slice.
__device__ __forceinline__ float4& partial_sums(const Arguments& p, int block, int tile, int row, int run) {
  return static_cast<float4*>(
      p.partials)[(((block * p.tiles + tile) * kWarpRows + row) * kRuns + run) * kThreads + threadIdx.x];
}

extern "C" __global__ void __launch_bounds__(kThreads, kLeastBlocks) convolve(const GRID_CONSTANT Arguments p) {
  unsigned band = blockIdx.x;
  const int split = take(band, kSplits), slice = take(band, kSlices);
  const int corner = corner_of(first_pixel() + threadIdx.x % 16) + first_row() * kRowStride * side<true>(1).pitch;
  const auto tile_at = [&](unsigned turn) INLINED { return blockIdx.y + turn / kChunks * p.parts; };
  const auto weights_at = [](unsigned turn, int stage) INLINED {
    return kStages * kBox<true> + (kKeepsWeights ? turn % kChunks : stage) * kChunkVectors;
  };
  await_inputs();
  admit_successor();

  const auto fetch = [&](unsigned turn, int stage) INLINED {
    const int chunk = turn % kChunks;
    const int channel = first_channel<true>(band) + (split * kChunks + chunk) * channels(true).vectors * kVector;
    PixelTile(tile_at(turn)).fetch<true>(p, stage * kBox<true>, channel);
    if (kKeepsWeights && turn >= kChunks) return;
    const uint4* const from = static_cast<const uint4*>(p.fragments) + (blockIdx.x * kChunks + chunk) * kChunkVectors;
#pragma unroll 4
    for (int i = threadIdx.x; i < kChunkVectors; i += kThreads) copy_vector(weights_at(turn, stage) + i, from + i);
  };
  Sums sums;
  take_turns<kChunks>(p, fetch, [&](unsigned turn, int stage) INLINED {
    if (turn % kChunks == 0) EACH(row, kWarpRows) EACH(run, kRuns) EACH(i, 4) sums[row][run][i] = 0;
    add_chunk(sums, stage * kBox<true>, corner, weights_at(turn, stage));
    if (turn % kChunks < kChunks - 1) return;
    if constexpr (kSplits == 1) {
      store_sums(p, sums, PixelTile(tile_at(turn)), band, slice);
    } else {
      EACH(row, kWarpRows) EACH(run, kRuns) {
        const float* const four = sums[row][run];
        partial_sums(p, blockIdx.x, tile_at(turn), row, run) = {four[0], four[1], four[2], four[3]};
      }
    }
  });
}

#if HAS_SPLITS

// Adds up the splits in a fixed order. The grid's x counts the tiles, and its y the slices.
extern "C" __global__ void __launch_bounds__(kThreads) merge(const GRID_CONSTANT Arguments p) {
  await_inputs();
  admit_successor();
  Sums sums = {};
#pragma unroll 1
  for (int split = 0; split < kSplits; ++split) {
    EACH(row, kWarpRows) EACH(run, kRuns) {
      const float4 more = partial_sums(p, blockIdx.y * kSplits + split, blockIdx.x, row, run);
      float* const four = sums[row][run];
      four[0] += more.x, four[1] += more.y, four[2] += more.z, four[3] += more.w;
    }
  }
  store_sums(p, sums, PixelTile(blockIdx.x), blockIdx.y / kSlices, blockIdx.y % kSlices);
}

#endif
