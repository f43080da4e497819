// A weight gradient. This text is compiled at run time, after tiles.cuh.
//
// A product sums over the pixels of a line. Its rows are a sheaf, which is terms of 16 channels in all, and its columns
// are a run of dy. A warp has kSheaves of them at all rows of the filter, and a team of warps has those of a chunk. The
// teams of a block share the lines. The host also defines Result, a band's kChunks, kTeamWarps and kLeastBlocks.

constexpr int kSheafTerms = 16 / kVector, kTeams = kThreads / 32 / kTeamWarps;
constexpr int kStage = kBox<true> + kBox<false>;
constexpr int kTeamSums = kTeamWarps * kRowTaps * kSheaves * kRuns * 32;  // in fours
// A line of floats takes two products.
constexpr int kHalves = kIsFloat ? 2 : 1;

typedef float Sums[kRowTaps][kSheaves][kRuns][4];

// Squares can be turned over only in 16 bits, so floats are loaded one by one. A lane then has four pixels of a line,
// and those that are loaded together lie in different banks.
__device__ __forceinline__ int float_pixel(int i) {
  constexpr unsigned kApart = channels(true).swizzle() == 2 ? 4 : channels(true).swizzle() == 4 ? 2 : 1;
  const unsigned own = threadIdx.x % 4;
  return own / kApart * 2 * kApart + own % kApart + i % 2 * kApart + i / 2 * 8;
}
constexpr int kLanePixels = kIsFloat ? 4 : 1;

// A lane's part in loading a sheaf of one line. In floats, that is two neighbouring channels.
class Sheaf {
 public:
  __device__ __forceinline__ void locate(int box, int line, int index) {
    const int lane = threadIdx.x % 32;
    const Term term(index * kSheafTerms + lane / 8 % kSheafTerms);
    EACH(i, kLanePixels) {
      const int pixel = line * kLinePixels + (kIsFloat ? float_pixel(i) : lane % 8 + lane / 16 * 8);
      places_[i] = box + term.place(corner_of(pixel));
    }
  }

  __device__ __forceinline__ void load(unsigned (&to)[kHalves][4], int row) const {
    if constexpr (kIsFloat) {
      EACH(i, kLanePixels) {
        const uint2 two =
            reinterpret_cast<const uint2*>(shared + places_[i] + row * kRowPitch<true>)[threadIdx.x / 4 % 2];
        to[i / 2][i % 2 * 2] = rounded(two.x), to[i / 2][i % 2 * 2 + 1] = rounded(two.y);
      }
    } else {
      load_turned_squares(to[0], places_[0] + row * kRowPitch<true>);
    }
  }

 private:
  int places_[kLanePixels];
};

// `line_start` is that of a line of dy's box.
__device__ __forceinline__ void load_run(uint2 (&to)[kHalves], int line_start, int run) {
  const int lane = threadIdx.x % 32;
  if constexpr (kIsFloat) {
    const auto at = [&](int i) INLINED {
      const uint4* const vector = shared + line_start + place_of<false>(float_pixel(i), 2 * run + lane / 16);
      return rounded(reinterpret_cast<const unsigned*>(vector)[lane / 4 % 4]);
    };
    EACH(half, kHalves) to[half] = make_uint2(at(2 * half), at(2 * half + 1));
  } else {
    load_turned_squares(to[0], line_start + place_of<false>(lane % 16, run));
  }
}

__device__ __forceinline__ void add_line(Sums& sums, int boxes, int line, int first_sheaf) {
  Sheaf x[kSheaves];
  EACH(sheaf, kSheaves) x[sheaf].locate(boxes, line, first_sheaf + sheaf);
  const int first_dy = boxes + kBox<true> + line * kLinePixels * channels(false).vectors;
  uint2 dy[kWarpRows][kRuns][kHalves];
  EACH(i, kWarpInputRows) {
    const int newest = i / kRowStride;
    if (i % kRowStride == 0 && newest < kWarpRows) {
      EACH(run, kRuns) load_run(dy[newest][run], first_dy + newest * kRowPitch<false>, run);
    }
    EACH(sheaf, kSheaves) {
      unsigned inputs[kHalves][4];
      x[sheaf].load(inputs, i);
      EACH(half, kHalves) EACH(row, kWarpRows) {
        const int tap = i - row * kRowStride;
        if (tap < 0 || tap >= kRowTaps) continue;
        EACH(run, kRuns) multiply_add(sums[tap][sheaf][run], inputs[half], dy[row][run][half]);
      }
    }
  }
}

// What the x of a block of sum_tiles() stands for.
struct ChannelBlock {
  unsigned band, first_input, first_output;

  __device__ __forceinline__ explicit ChannelBlock(unsigned index) : band(index) {
    const int chunk = take(band, kChunks), slice = take(band, kSlices);
    first_input = first_channel<true>(band) + chunk * channels(true).vectors * kVector;
    first_output = first_channel<false>(band) + slice * kRuns * kRunChannels;
  }
};

extern "C" __global__ void __launch_bounds__(kThreads, kLeastBlocks) sum_tiles(const GRID_CONSTANT Arguments p) {
  const ChannelBlock block(blockIdx.x);
  const int warp = threadIdx.x / 32 % kTeamWarps, team = threadIdx.x / 32 / kTeamWarps;
  // No copy reaches the pixels that fill up the last line.
  if constexpr (kRowPixels % kLinePixels != 0) {
    for (int i = threadIdx.x; i < kStages * kBox<false>; i += kThreads) {
      shared[i / kBox<false> * kStage + kBox<true> + i % kBox<false>] = {};
    }
  }
  await_inputs();
  admit_successor();

  const auto fetch = [&](unsigned turn, int stage) INLINED {
    const PixelTile tile(blockIdx.y + turn * p.parts);
    tile.fetch<true>(p, stage * kStage, block.first_input);
    tile.fetch<false>(p, stage * kStage + kBox<true>, block.first_output);
  };
  Sums sums = {};
  take_turns<1>(p, fetch, [&](unsigned, int stage) INLINED {
#pragma unroll 1
    for (int line = team; line < kLines; line += kTeams) add_line(sums, stage * kStage, line, warp * kSheaves);
  });

  // Each team adds to the sums of the one before.
  float4* const block_sums = static_cast<float4*>(p.partials) + (blockIdx.y * gridDim.x + blockIdx.x) * kTeamSums;
#pragma unroll 1
  for (int turn = 0; turn < kTeams; ++turn) {
    __syncthreads();
    if (turn != team) continue;
    EACH(row, kRowTaps) EACH(sheaf, kSheaves) EACH(run, kRuns) {
      const int at = (((warp * kSheaves + sheaf) * kRowTaps + row) * kRuns + run) * 32 + threadIdx.x % 32;
      float4* const kept = reinterpret_cast<float4*>(shared) + at;
      const float* const own = sums[row][sheaf][run];
      const float4 before = team > 0 ? *kept : float4{};
      const float4 total = {before.x + own[0], before.y + own[1], before.z + own[2], before.w + own[3]};
      if (team < kTeams - 1) *kept = total;
      if (team == kTeams - 1) block_sums[at] = total;
    }
  }
}

// Adds up the parts in a fixed order. A block has the sums of one product, and its warps share the parts.
extern "C" __global__ void __launch_bounds__(kMostMergeLanes * 32) merge(const GRID_CONSTANT Arguments p) {
  __shared__ float4 totals[kMostMergeLanes][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  const float4* const from = static_cast<const float4*>(p.partials) + blockIdx.x * 32 + lane;
  await_inputs();
  admit_successor();

  float4 total = {};
  const auto add = [&](float4 more) INLINED {
    total = {total.x + more.x, total.y + more.y, total.z + more.z, total.w + more.w};
  };
#pragma unroll 8
  for (int part = warp; part < p.parts; part += warps) add(from[part * gridDim.x * 32]);
  totals[warp][lane] = total;
  __syncthreads();
  if (warp > 0) return;
  for (int other = 1; other < warps; ++other) add(totals[other][lane]);

  unsigned rest = blockIdx.x;
  const int run = take(rest, kRuns), row = take(rest, kRowTaps), sheaf = take(rest, kTeamWarps * kSheaves);
  const ChannelBlock block(rest);
  const float sums[] = {total.x, total.y, total.z, total.w};
  EACH(i, 4) {
    const int channel = kIsFloat ? lane / 4 * 2 + i / 2 : lane / 4 + i / 2 * 8;
    const Term term(sheaf * kSheafTerms + channel / kVector);
    const int at = weight_at(block.band, block.first_input + term.vector * kVector + channel % kVector,
                             block.first_output + run * kRunChannels + lane % 4 * 2 + i % 2, term, row);
    if (at >= 0) put(static_cast<Result*>(p.weights)[at], sums[i]);
  }
}
