// The products of band_products.cuh on the copies of planar_copies.cuh, after which this text is compiled at run time.
// Warps work alone, and those of a block share their inputs through the L1 cache. The host also defines kLeastBlocks.

constexpr int kPhases = line(0).phases() * line(1).phases() * line(2).phases();
constexpr int kDown = (line(1).length - 1) / kStripRows + 1, kAcross = (line(2).length - 1) / (8 * kTileRuns) + 1;
constexpr int kBundleTiles = line(0).length * kDown * kAcross;

struct WarpTile {
  int plane, row, run, bundle;

  // Neighbouring planes have most of their inputs in common.
  __device__ __forceinline__ explicit WarpTile(unsigned index) {
    plane = take(index, line(0).length);
    run = take(index, kAcross) * kTileRuns;
    row = take(index, kDown) * kStripRows;
    bundle = index;
  }
};

// The runs of one plane of a copy, from a tile's corner on.
template <bool kIsInput>
class Window {
 public:
  __device__ __forceinline__ Window(const PlanarArguments& p, int channel, int phase, WarpTile tile, int plane_tap = 0,
                                    int first_row = 0)
      : plane_(tile.plane + plane_tap - Own::side(0).skipped),
        row_(tile.row + first_row - Own::side(1).skipped),
        run_(tile.run - Own::side(2).skipped / 8),
        corner_(Own::bundle(p, channel, tile.bundle) + threadIdx.x % 32 +
                (((phase * Own::side(0).stored + plane_) * Own::side(1).stored + row_) * Own::runs() + run_) * 32) {}

  __device__ bool is_empty() const { return static_cast<unsigned>(plane_) >= Own::side(0).stored; }
  __device__ static constexpr bool may_hold(int row, int run) {
    constexpr int kLastRow = (kDown - 1) * kStripRows + (kRowTaps - 1) / kBandRows * kBandRows;
    row -= Own::side(1).skipped, run -= Own::side(2).skipped / 8;
    return row + kLastRow >= 0 && row < Own::side(1).stored && run + (kAcross - 1) * kTileRuns >= 0 &&
           run < Own::runs();
  }

  // Null outside the copy.
  __device__ __forceinline__ uint2* at(int row, int run) const {
    return has(row, run) ? corner_ + (row * Own::runs() + run) * 32 : nullptr;
  }
  template <int kCount>
  __device__ __forceinline__ void load(Runs (&runs)[kCount], int row) const {
    EACH(run, kCount) {
      const uint2 both = has(row, run) ? corner_[(row * Own::runs() + run) * 32] : uint2{};
      runs[run][0] = both.x, runs[run][1] = both.y;
    }
  }

 private:
  typedef Copy<kIsInput> Own;

  __device__ bool has(int row, int run) const {
    return static_cast<unsigned>(row_ + row) < Own::side(1).stored && static_cast<unsigned>(run_ + run) < Own::runs();
  }

  int plane_, row_, run_;
  uint2* corner_;
};

// Among all the filter's; -1 if there is no such tap.
__device__ __forceinline__ int tap_of(unsigned phase, const unsigned (&taps)[3]) {
  int tap = 0, pitch = 1;
  bool exists = true;
  EACH(from_end, 3) {
    const Line own = line(2 - from_end);
    const unsigned digit = own.first_tap + take(phase, own.phases()) + taps[2 - from_end] * own.tap_step;
    exists = exists && taps[2 - from_end] < own.taps && digit < own.all_taps;
    tap += digit * pitch;
    pitch *= own.all_taps;
  }
  return exists ? tap : -1;
}

__device__ __forceinline__ unsigned warp_of_grid() { return blockIdx.x * kPlanarWarps + threadIdx.x / 32; }

#if !IS_WEIGHT_GRADIENT

constexpr int kPlaneWords = kRowTaps * kRowWords;

extern "C" __global__ void __launch_bounds__(kPlanarThreads) pack(const GRID_CONSTANT PlanarArguments p) {
  const unsigned at = blockIdx.x * kPlanarThreads + threadIdx.x;
  unsigned channel = at;
  const unsigned word = take(channel, kRowWords), row = take(channel, kRowTaps), plane = take(channel, line(0).taps);
  const unsigned phase = take(channel, kPhases);
  await_inputs();
  admit_successor();
  if (channel >= kChannels) return;
  const auto weight = [&](unsigned column) -> unsigned {
    const int tap = tap_of(phase, {plane, row, column});
    return tap >= 0 ? static_cast<const Element*>(p.tensors.weights)[channel * p.tensors.all_taps + tap].bits : 0;
  };
  p.words[at] = weight(word - 1) | weight(word) << 16;
}

// A warp takes one tile of one phase of the output. Only one side has phases.
extern "C" __global__ void __launch_bounds__(kPlanarThreads, kLeastBlocks)
    convolve(const GRID_CONSTANT PlanarArguments p) {
  unsigned channel = warp_of_grid();
  const int output_phase = take(channel, Copy<false>::phases());
  const WarpTile tile(take(channel, p.bundles * kBundleTiles));
  await_inputs();
  admit_successor();
  if (channel >= kChannels) return;

  TileSums sums = {};
#pragma unroll 1
  for (int step = 0; step < Copy<true>::phases() * line(0).taps; ++step) {
    const Window<true> input(p, channel, step / line(0).taps, tile, step % line(0).taps);
    if (input.is_empty()) continue;
    convolve_plane(sums, input, p.words + ((channel * kPhases + output_phase) * line(0).taps + step) * kPlaneWords);
  }
  const Window<false> output(p, channel, output_phase, tile);
  constexpr const Element* kType = nullptr;
  EACH(row, kStripRows) EACH(run, kTileRuns) {
    if (uint2* to = output.at(row, run))
      *to = make_uint2(word(kType, sums[row][run], 0), word(kType, sums[row][run], 1));
  }
}

#else

// A warp takes one band of one plane of a phase's filter, and a part of the tiles. It adds to the chunks before.
extern "C" __global__ void __launch_bounds__(kPlanarThreads, kLeastBlocks)
    sum_tiles(const GRID_CONSTANT PlanarArguments p) {
  __shared__ float matrices[kPlanarWarps][kProductsOfRow];
  unsigned channel = warp_of_grid();
  const unsigned first_row = take(channel, kBands) * kBandRows, plane_tap = take(channel, line(0).taps);
  const int phase = take(channel, kPhases), part = take(channel, p.tensors.parts);
  const int tiles = p.bundles * kBundleTiles, each = (tiles - 1) / p.tensors.parts + 1;
  await_inputs();
  admit_successor();
  if (channel >= kChannels) return;

  Products sums = {};
#pragma unroll 1
  for (int index = part * each; index < min(tiles, (part + 1) * each); ++index) {
    const WarpTile tile(index);
    const Window<true> x(p, channel, phase, tile, plane_tap, first_row);
    if (!x.is_empty()) add_products(sums, x, Window<false>(p, channel, 0, tile));
  }
  sum_diagonals(sums, matrices[threadIdx.x / 32], [&](unsigned row, unsigned column, float sum) INLINED {
    const int tap = tap_of(phase, {plane_tap, first_row + row, column});
    if (tap < 0) return;
    float& total = p.tensors.scratch[(part * p.tensors.all_taps + tap) * kChannels + channel];
    total = p.first_bundle == 0 ? sum : total + sum;
  });
}

#endif
