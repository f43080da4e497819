// The products of band_products.cuh on the copies of planar_copies.cuh, after which this text is compiled at run time.
// Warps work alone, and those of a block share their inputs through the L1 cache. The host also defines kLeastBlocks.

constexpr int kPhases = line(0).phases() * line(1).phases() * line(2).phases();
constexpr int kDeep = line(0).runs(line(0).length), kPlaneSpan = line(0).span();
constexpr int kDown = (line(1).runs(line(1).length) - 1) / kStripRows + 1;
constexpr int kAcross = (line(2).runs(line(2).length) - 1) / kTileRuns + 1;
constexpr int kBundleTiles = kDeep * kDown * kAcross;

struct WarpTile {
  int plane, row, run, bundle;

  // Neighbouring planes have most of their inputs in common.
  __device__ __forceinline__ explicit WarpTile(unsigned index) {
    plane = take(index, kDeep);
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
      : plane_(tile.plane + plane_tap - Own::skipped(0)),
        row_(tile.row + first_row - Own::skipped(1)),
        run_(tile.run - Own::skipped(2)),
        corner_(Own::bundle(p, channel, tile.bundle) + threadIdx.x % 32 +
                (((phase * Own::stored(0) + plane_) * Own::stored(1) + row_) * Own::stored(2) + run_) * 32) {}

  __device__ bool is_empty() const { return static_cast<unsigned>(plane_) >= Own::stored(0); }
  __device__ static constexpr bool may_hold(int row, int run) {
    constexpr int kLastRow = (kDown - 1) * kStripRows + (kRowSpan - 1) / kBandRows * kBandRows;
    row -= Own::skipped(1), run -= Own::skipped(2);
    return row + kLastRow >= 0 && row < Own::stored(1) && run + (kAcross - 1) * kTileRuns >= 0 && run < Own::stored(2);
  }

  // Null outside the copy.
  __device__ __forceinline__ uint2* at(int row, int run) const {
    return has(row, run) ? corner_ + (row * Own::stored(2) + run) * 32 : nullptr;
  }
  template <int kCount>
  __device__ __forceinline__ void load(Runs (&runs)[kCount], int row) const {
    EACH(run, kCount) {
      const uint2 both = has(row, run) ? corner_[(row * Own::stored(2) + run) * 32] : uint2{};
      runs[run][0] = both.x, runs[run][1] = both.y;
    }
  }

 private:
  typedef Copy<kIsInput> Own;

  __device__ bool has(int row, int run) const {
    return static_cast<unsigned>(row_ + row) < Own::stored(1) && static_cast<unsigned>(run_ + run) < Own::stored(2);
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

constexpr int kPlaneWords = line(1).padded_taps() * kRowWords, kPhaseWords = line(0).padded_taps() * kPlaneWords;

extern "C" __global__ void __launch_bounds__(kPlanarThreads) pack(const GRID_CONSTANT PlanarArguments p) {
  const unsigned at = blockIdx.x * kPlanarThreads + threadIdx.x;
  unsigned channel = at;
  const unsigned word = take(channel, kRowWords), row = take(channel, line(1).padded_taps()) - (kRunRows - 1);
  const unsigned plane = take(channel, line(0).padded_taps()) - (kRunPlanes - 1);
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

  const Place from = input_of_lane(), to = output_of_lane();
  const unsigned* const words = p.words + (channel * kPhases + output_phase) * kPhaseWords +
                                (from.plane - to.plane + kRunPlanes - 1) * kPlaneWords +
                                (from.row - to.row + kRunRows - 1) * kRowWords;
  TileSums sums = {};
#pragma unroll 1
  for (int step = 0; step < Copy<true>::phases() * kPlaneSpan; ++step) {
    const int phase = step / kPlaneSpan, plane_tap = step % kPlaneSpan;
    const Window<true> input(p, channel, phase, tile, plane_tap);
    if (!input.is_empty())
      convolve_plane(sums, input, words + phase * kPhaseWords + plane_tap * kRunPlanes * kPlaneWords);
  }
  const Window<false> output(p, channel, output_phase, tile);
  constexpr const Element* kType = nullptr;
  EACH(row, kStripRows) EACH(run, kTileRuns) {
    if (uint2* result = output.at(row, run))
      *result = make_uint2(word(kType, sums[row][run], 0), word(kType, sums[row][run], 1));
  }
}

#else

// A warp takes one band of one plane of a phase's filter, and a part of the tiles. It adds to the chunks before.
// Where runs have two planes, a tap has a share from two warps, and each of those counts as a part.
extern "C" __global__ void __launch_bounds__(kPlanarThreads, kLeastBlocks)
    sum_tiles(const GRID_CONSTANT PlanarArguments p) {
  __shared__ float matrices[kPlanarWarps][kSharedProducts];
  unsigned channel = warp_of_grid();
  const unsigned first_row = take(channel, kBands) * kBandRows, plane_tap = take(channel, kPlaneSpan);
  const int parts = p.tensors.parts / kRunPlanes, phase = take(channel, kPhases), part = take(channel, parts);
  const int tiles = p.bundles * kBundleTiles, each = (tiles - 1) / parts + 1;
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
  sum_diagonals(sums, matrices[threadIdx.x / 32], [&](int plane, unsigned row, unsigned column, float sum) INLINED {
    // No warp comes after the last plane, so the first writes that one's second share, which is zero.
    constexpr unsigned kPlanes = kPlaneSpan * kRunPlanes;
    const int tap = tap_of(phase, {(plane_tap * kRunPlanes + kPlanes + plane) % kPlanes, first_row + row, column});
    if (tap < 0) return;
    float& total =
        p.tensors.scratch[((part * kRunPlanes + (plane < 0)) * p.tensors.all_taps + tap) * kChannels + channel];
    total = p.first_bundle == 0 ? sum : total + sum;
  });
}

#endif
