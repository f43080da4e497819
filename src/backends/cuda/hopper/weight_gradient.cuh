// The weight gradient of a convolution at stride 1. This text is compiled at run time, after stack.cuh.
//
// With a and b for x and dy, either way round, it sums a[y][x + column] * b[y + row][x] over all pixels. A warpgroup
// takes 64 channels of a at one column of the filter, and a block of b's channels at all its rows, which lie one after
// the other in the tile and so make one wide product. Different planes of a filter with three axes go to different
// blocks, unless they share a stack.
//
// The host defines Element, Result, kStack, kRows of the filter, kBandColumns, kTileHeight, kBlockChannels of b, the
// ring's sizes, and multiply_add().

constexpr int kSums = kRows * kBlockChannels / 2;  // of a thread
constexpr int kBoxWidth = kTileWidth + kBandColumns - 1;
constexpr int kPixelBytes = kBlockChannels * sizeof(Element);  // of b
constexpr int kRowBytes = kTileWidth * kPixelBytes;
constexpr int kHaloHeight = kTileHeight + kRows - 1;
constexpr int kCopiedBytes = kStackBoxes * kTileHeight * kBoxWidth * kStackPixelBytes + kHaloHeight * kRowBytes;
constexpr int kTurningWarps = 3;

template <typename Test>
__device__ __forceinline__ Band last_band_where(const WeightGradientArguments& p, Test has_begun) {
  Band found = p.bands[0];
  EACH(i, kMostBands) if (p.bands[i].columns > 0 && has_begun(p.bands[i])) found = p.bands[i];
  return found;
}

struct Channels {
  int a, b, plane;  // the last is the filter's
};

__device__ __forceinline__ Channels first_channels_of(const WeightGradientArguments& p, int channel_block) {
  const int a_block = channel_block % p.a_blocks, rest = channel_block / p.a_blocks;
  return {a_block * kWarpgroupChannels, first_b_of(p.layout, a_block) + rest % p.b_blocks * kBlockChannels,
          rest / p.b_blocks * kStack};
}

// In tf32 the tensor cores take b only with neighbouring pixels side by side, so its rows are turned over in place.
// They become [8 channels][even or odd pixels][channel][4 pixels].
__device__ __forceinline__ void turn_rows_over(unsigned rows, int warp) {
  constexpr int kLines = kHaloHeight * kBlockChannels;  // each has one channel of one row
  for (int first = warp * 64 + threadIdx.x % 32; first - threadIdx.x % 32 < kLines; first += kTurningWarps * 64) {
    float pixels[2][kTileWidth];
    EACH(i, 2) {
      const int line = first + 32 * i;
      if (line >= kLines) continue;
      const unsigned from = rows + line / kBlockChannels * kRowBytes + line % kBlockChannels * 4;
      EACH(x, kTileWidth) pixels[i][x] = shared_at<float>(from + x * kPixelBytes);
    }
    __syncwarp();
    EACH(i, 2) {
      const int line = first + 32 * i;
      if (line >= kLines) continue;
      EACH(odd, 2) {
        const float* four = pixels[i] + odd;
        shared_at<float4>(rows + line / 8 * 256 + odd * 128 + line % 8 * 16) = {four[0], four[2], four[4], four[6]};
      }
    }
  }
}

// A product covers two rows of the tile.
__device__ __forceinline__ void add_narrow_tile(float (&sums)[kSums], unsigned slot, int column) {
  const Descriptor a =
      describe(slot + column * kStackPixelBytes, kStackPixelBytes, kBoxBytes, kBoxWidth * kStackPixelBytes);
  const Descriptor b = describe(slot + kStackBoxes * kBoxBytes, kPixelBytes, kRowBytes, kRowBytes);
  begin_products(sums);
  EACH(pair, kTileHeight / 2) {
    multiply_add(sums, moved(a, 2 * pair * kBoxWidth * kStackPixelBytes), moved(b, 2 * pair * kRowBytes));
  }
  finish_products(sums);
}

// A product covers one row, and takes a through registers, which may hold it any way round. A thread's share is two
// neighbouring channels of two neighbouring pixels.
__device__ __forceinline__ void add_float_tile(float (&sums)[kSums], unsigned slot, int column, int warp) {
  constexpr int kRowsAtOnce = 4;
  const int lane = threadIdx.x % 32;
  const unsigned box = slot + warp * 16 / kStackBoxChannels * kBoxBytes;
  const int channel_bytes = warp * 16 % kStackBoxChannels * 4 + lane / 4 * 8, first_pixel = column + lane % 4 * 2;
  const Descriptor b = describe(slot + kStackBoxes * kBoxBytes, 0, 128, 256);
  EACH(batch, (kTileHeight + kRowsAtOnce - 1) / kRowsAtOnce) {
    const int top = batch * kRowsAtOnce;
    uint2 a[kRowsAtOnce][2];
    EACH(row, kRowsAtOnce) EACH(odd, 2) {
      const unsigned pixel = first_pixel + (top + row) * kBoxWidth + odd;
      if (top + row < kTileHeight)
        a[row][odd] = shared_at<uint2>(box + swizzled<kStackPixelBytes>(pixel, channel_bytes));
    }
    begin_products(sums);
    EACH(row, kRowsAtOnce) if (top + row < kTileHeight) multiply_add(sums, a[row], moved(b, (top + row) * kRowBytes));
    finish_products(sums);
  }
}

extern "C" __global__ void __launch_bounds__((kBandColumns + 1) * kWarpgroupThreads, 1)
    sum_tiles(const GRID_CONSTANT WeightGradientArguments p) {
  __shared__ Ring<kSlots> ring;
  __shared__ Barrier turned[kSlots];
  const Band band = last_band_where(p, [](const Band& each) { return each.first_block <= blockIdx.x; });
  if (threadIdx.x == 0) {
    prefetch_map(p.a), prefetch_map(p.b);
    ring.set_up(4 * band.columns);
    EACH(slot, kSlots) turned[slot].set_up(kTurningWarps);
    publish_shared_writes();
  }
  __syncthreads();
  await_inputs();

  const int block = blockIdx.x - band.first_block;
  const auto for_each_tile = [&](auto work) {
    Turn<kSlots> turn;
    for (int index = block / p.channel_blocks; index < p.tiling.count; index += band.splits, turn.advance()) {
      work(index, turn, tile_memory() + turn.slot * kSlotBytes);
    }
  };

  // The first warpgroup only brings the tiles, and leaves most of its registers to the others.
  const int column = warp_number() / 4 - 1, warp = warp_number() % 4;
  if (column < 0) {
    if constexpr (kBandColumns == 3) asm volatile("setmaxnreg.dec.sync.aligned.u32 32;");
    if (threadIdx.x == 0) {
      const Channels first = first_channels_of(p, block % p.channel_blocks);
      for_each_tile([&](int index, Turn<kSlots> turn, unsigned slot) {
        const Tile tile = tile_at(p.tiling, index, kTileHeight);
        Barrier& filled = ring.claim(turn, kCopiedBytes);
        copy_box(slot + kStackBoxes * kBoxBytes, p.b, first.b, {tile.image, tile.top + p.b_top, tile.left, tile.plane},
                 filled);
        EACH(box, kStackBoxes) {
          const int row = box * kStackBoxChannels;
          const Tile corner = {tile.image, tile.top, tile.left + p.a_left + band.first_column * p.tiling.column_step,
                               tile.plane + p.a_front + (first.plane + row / kStackChannels) * p.plane_dilation};
          copy_box(slot + box * kBoxBytes, p.a, first.a + row % kStackChannels, corner, filled);
        }
      });
    } else if (kIsFloat && warp > 0) {
      for_each_tile([&](int, Turn<kSlots> turn, unsigned slot) {
        ring.await(turn);
        turn_rows_over(slot + kStackBoxes * kBoxBytes, warp - 1);
        publish_shared_writes();
        turned[turn.slot].arrive();
      });
    }
  } else {
    if constexpr (kBandColumns == 3) asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
    if (column >= band.columns) return;
    float sums[kSums] = {};
    for_each_tile([&](int, Turn<kSlots> turn, unsigned slot) {
      ring.await(turn);
      if constexpr (kIsFloat) {
        turned[turn.slot].wait(turn.phase);
        add_float_tile(sums, slot, column, warp);
      } else {
        add_narrow_tile(sums, slot, column);
      }
      ring.release(turn);
    });
    const int partial = band.first_partial + block * band.columns + column;
    float4* to =
        static_cast<float4*>(p.partials) + partial * (kSums / 4 * kWarpgroupThreads) + threadIdx.x % kWarpgroupThreads;
    EACH(i, kSums / 4) to[i * kWarpgroupThreads] = {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]};
  }
}

// Adds up the blocks' partial sums in a fixed order. A block takes four sums of each thread of one warp, for the block
// of channels and the column that its y and z give. Its own warps share the splits.
extern "C" __global__ void __launch_bounds__(kMostMergeLanes * 32)
    merge(const GRID_CONSTANT WeightGradientArguments p) {
  constexpr int kPartialSize = kSums / 4 * kWarpgroupThreads;
  __shared__ float4 shares[kMostMergeLanes][32];
  const int lane = threadIdx.x % 32, share = threadIdx.x / 32, share_count = blockDim.x / 32;
  const int channel_block = blockIdx.y, column = blockIdx.z;
  const Band band = last_band_where(p, [&](const Band& each) { return each.first_column <= column; });
  const int partial = band.first_partial + channel_block * band.columns + column - band.first_column;
  const float4* from = static_cast<const float4*>(p.partials) + partial * kPartialSize + blockIdx.x * 32 + lane;
  await_inputs();
  admit_successor();

  float4 total = {};
  const auto add = [&](float4 more) { total.x += more.x, total.y += more.y, total.z += more.z, total.w += more.w; };
#pragma unroll 8
  for (int split = share; split < band.splits; split += share_count) {
    add(from[split * p.channel_blocks * band.columns * kPartialSize]);
  }
  shares[share][lane] = total;
  __syncthreads();
  if (share > 0) return;
  for (int other = 1; other < share_count; ++other) add(shares[other][lane]);

  const float sums[2][2] = {{total.x, total.y}, {total.z, total.w}};
  const int line = blockIdx.x / 4 * 8 + lane % 4 * 2;
  const Channels first = first_channels_of(p, channel_block);
  EACH(i, 2) EACH(j, 2) {
    const int row = blockIdx.x % 4 * 16 + (kIsFloat ? lane / 4 * 2 + i : lane / 4 + 8 * i);
    const int at = weight_at(p.layout, first.a + row % kStackChannels, first.b + line % kBlockChannels + j,
                             first.plane + row / kStackChannels, line / kBlockChannels, column);
    if (at >= 0) put(static_cast<Result*>(p.result)[at], sums[i][j]);
  }
}
