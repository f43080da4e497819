// A convolution at stride 1, or its data gradient. This text is compiled at run time, after stack.cuh. The kernel
// itself is in convolution_store.cuh, convolution_split.cuh or convolution_epilogue.cuh.
//
// A warpgroup computes 64 channels of a tile of pixels. The tile's input comes to shared memory once, with its halo,
// and each tap reads it from another start. The pixels are the product's columns, so few channels still make a wide
// product. The planes of a filter with three axes are taken one after the other, each with a tile of its own.
//
// The host defines Element, kStack, kRows and kColumns of the filter, kTileHeight, kPieceHeight, kChunkBytes of the
// input's channels that are taken at a time, the rings' sizes, kKeepsWeights, kIsSplit, and multiply_add(). A block
// that keeps its weights has one block of channels, and a slot for each row of its filter.

constexpr int kChunk = kChunkBytes / sizeof(Element);
constexpr int kPitch = (kTileWidth + kColumns - 1) * kChunkBytes;
constexpr int kInputBytes = (kTileHeight + kRows - 1) * kPitch;
constexpr int kTapBytes = kWarpgroupChannels * kChunkBytes;
constexpr int kFilterRowBytes = kColumns * kTapBytes;
constexpr int kPackThreads = kTapBytes / 16;
constexpr int kStepBytes = 32;  // of channels, in one product

// Lays the weights out as [block of a][plane][chunk of b][tap][16 bytes of b][a]. A thread of the product holds two
// rows that are 8 apart, and these get neighbouring channels.
extern "C" __global__ void __launch_bounds__(kPackThreads) pack(const GRID_CONSTANT ConvolutionArguments p) {
  constexpr int kVector = 16 / sizeof(Element);
  const int row = threadIdx.x % kWarpgroupChannels;
  const int a = blockIdx.z * kWarpgroupChannels + (row / 16 * 16 + row % 8 * 2 + row / 8 % 2) % kStackChannels;
  const int plane = static_cast<int>(blockIdx.y) / p.chunks - row / kStackChannels;
  const int first_b =
      first_b_of(p.layout, blockIdx.z) + blockIdx.y % p.chunks * kChunk + threadIdx.x / kWarpgroupChannels * kVector;
  await_inputs();
  admit_successor();

  float vector[kVector];
  EACH(i, kVector) {
    const int at = weight_at(p.layout, a, first_b + i, plane, blockIdx.x / kColumns, blockIdx.x % kColumns);
    vector[i] = at >= 0 ? widen(static_cast<const Element*>(p.weights)[at]) : 0;
    if (kIsFloat) vector[i] = rounded_to_tf32(vector[i]);
  }
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  store(static_cast<Element*>(p.packed_weights) + (block * kPackThreads + threadIdx.x) * kVector, vector);
}

// Calls work(block of channels, tile) for this block's share. Its warpgroups take the same channels, and so the same
// weights, on neighbouring tiles. The last tile may lie past the images.
template <typename Work>
__device__ __forceinline__ void for_each_task(const ConvolutionArguments& p, int warpgroup, Work work) {
  const int tasks = (p.tiling.count + kConvolvingWarpgroups - 1) / kConvolvingWarpgroups * p.a_blocks;
  for (int task = blockIdx.y * gridDim.x + blockIdx.x; task < tasks; task += gridDim.y * gridDim.x) {
    work(task % p.a_blocks, task / p.a_blocks * kConvolvingWarpgroups + warpgroup);
  }
}

// The chunks that this block sums, of those of all planes.
struct OwnChunks {
  int first, count;

  __device__ explicit OwnChunks(const ConvolutionArguments& p) : first(0), count(p.plane_taps * p.chunks) {
    if (!kIsSplit) return;
    first = blockIdx.z * count / p.splits;
    count = (blockIdx.z + 1) * count / p.splits - first;
  }
  __device__ bool has(int chunk) const { return !kIsSplit || (chunk >= first && chunk < first + count); }
};

__device__ __forceinline__ void fetch_weights(const ConvolutionArguments& p, Ring<kWeightSlots>& ring, unsigned slots) {
  Turn<kWeightSlots> turn;
  const auto fetch = [&](int a_block, int) {
    const int rows = p.plane_taps * p.chunks * kRows;
    const OwnChunks share(p);
    for (int row = share.first * kRows; row < (share.first + share.count) * kRows; ++row, turn.advance()) {
      const char* from = static_cast<const char*>(p.packed_weights) + (a_block * rows + row) * kFilterRowBytes;
      copy_bytes(slots + turn.slot * kFilterRowBytes, from, kFilterRowBytes, ring.claim(turn, kFilterRowBytes));
    }
  };
  kKeepsWeights ? fetch(blockIdx.x, 0) : for_each_task(p, 0, fetch);
}

__device__ __forceinline__ void fetch_inputs(const ConvolutionArguments& p, int warpgroup, Ring<kInputSlots>& ring,
                                             unsigned slots) {
  Turn<kInputSlots> turn;
  const OwnChunks share(p);
  for_each_task(p, warpgroup, [&](int a_block, int index) {
    const Tile tile = tile_at(p.tiling, index, kTileHeight);
    for (int tap = 0; tap < p.plane_taps; ++tap) {
      const Tile corner = {tile.image, tile.top + p.top, tile.left + p.left,
                           tile.plane * kStack + p.front + tap * p.plane_dilation};
      for (int chunk = 0; chunk < p.chunks; ++chunk) {
        if (!share.has(tap * p.chunks + chunk)) continue;
        copy_box(slots + turn.slot * kInputSlotBytes, p.input, first_b_of(p.layout, a_block) + chunk * kChunk, corner,
                 ring.claim(turn, kInputBytes));
        turn.advance();
      }
    }
  });
}

__device__ __forceinline__ void meet_warpgroup(int warpgroup) {
  asm volatile("bar.sync %0, %1;" ::"r"(2 + warpgroup), "n"(kWarpgroupThreads) : "memory");
}

// A thread's part in the kernel. In each row of a tile, it sums two channels of two neighbouring pixels.
struct Convolver {
  typedef float Sums[kTileHeight * 4];

  const ConvolutionArguments& p;
  Ring<kWeightSlots>& weights;
  Ring<kInputSlots> (&inputs)[kConvolvingWarpgroups];
  const int warpgroup = warp_number() / 4;

  __device__ static Convolver set_up(const ConvolutionArguments& p) {
    __shared__ Ring<kWeightSlots> weights;
    __shared__ Ring<kInputSlots> inputs[kConvolvingWarpgroups];
    if (threadIdx.x == 0) {
      prefetch_map(p.input);
      weights.set_up(4 * kConvolvingWarpgroups);
      EACH(warpgroup, kConvolvingWarpgroups) inputs[warpgroup].set_up(4);
      publish_shared_writes();
    }
    __syncthreads();
    await_inputs();
    admit_successor();
    return {p, weights, inputs};
  }

  __device__ static unsigned input_slots(int warpgroup) {
    return tile_memory() + kWeightSlots * kFilterRowBytes + warpgroup * kInputSlots * kInputSlotBytes;
  }
  // The shared memory that is left for the results.
  __device__ static unsigned output_stage() { return input_slots(kConvolvingWarpgroups); }
  // The first of the thread's two, within the block.
  __device__ static int channel() { return threadIdx.x % kWarpgroupThreads / 32 * 16 + threadIdx.x % 32 / 4 * 2; }
  __device__ float finished(float sum) const { return p.relu ? fn_relu(sum) : sum; }

  // The last warpgroup only copies, with a warp for each ring.
  __device__ bool only_copies() const { return warpgroup == kConvolvingWarpgroups; }
  __device__ __forceinline__ void copy() const {
    const int warp = warp_number() % 4;
    if (threadIdx.x % 32 != 0) return;
    if (warp < kConvolvingWarpgroups) fetch_inputs(p, warp, inputs[warp], input_slots(warp));
    if (warp == kConvolvingWarpgroups) fetch_weights(p, weights, tile_memory());
  }

  // Calls begin(tile) before each tile's products, and end(block of channels, tile, sums) after them.
  template <typename Begin, typename End>
  __device__ __forceinline__ void multiply(Begin begin, End end) const {
    Turn<kWeightSlots> weight_turn, last_weights;
    Turn<kInputSlots> input_turn, last_input;
    // The second warpgroup starts late, so that one multiplies while the other stores.
    static_assert(kKeepsWeights || kWeightSlots >= 2, "without a lead, nothing would wake it");
    const OwnChunks share(p);
    int lead = min(kKeepsWeights ? kWeightSlots : min(kWeightSlots / 2, 3), share.count * kRows);
    if (warpgroup == 1) asm volatile("bar.sync 4, %0;" ::"n"(2 * kWarpgroupThreads) : "memory");
    for_each_task(p, warpgroup, [&](int a_block, int index) INLINED {
      begin(tile_at(p.tiling, index, kTileHeight));
      const int a = a_block * kWarpgroupChannels + channel() % kStackChannels;
      float bias[2] = {};
      if (p.bias != nullptr && share.first == 0 && a < p.a_channels) {
        EACH(i, 2) bias[i] = widen(static_cast<const Element*>(p.bias)[a + i]);
      }
      Sums sums;
      EACH(i, kTileHeight * 4) sums[i] = bias[i / 2 % 2];

      // Where ptxas sees a way around this loop, it makes the products in tf32 wait for each other.
      int chunk = 0;
      do {
        inputs[warpgroup].await(input_turn);
        const Descriptor input =
            describe(input_slots(warpgroup) + input_turn.slot * kInputSlotBytes, kChunkBytes, 0, kPitch);
#pragma unroll 1
        for (int row = 0; row < kRows; ++row, weight_turn.advance()) {
          weights.await(weight_turn);
          const Descriptor filter_row =
              describe(tile_memory() + weight_turn.slot * kFilterRowBytes, 0, kWarpgroupChannels * 16, 8 * 16);
          begin_products(sums);
          EACH(step, kColumns * kChunkBytes / kStepBytes) {
            multiply_add(sums, moved(filter_row, step * kStepBytes * kWarpgroupChannels),
                         moved(input, row * kPitch + step * kStepBytes));
          }
          // These products run while the next row is awaited. Those of the row before have ended.
          finish_earlier_products();
          if (!kKeepsWeights && chunk + row > 0) weights.release(last_weights);
          if (chunk > 0 && row == 0) inputs[warpgroup].release(last_input);
          last_weights = weight_turn;
          if (warpgroup == 0 && lead > 0 && --lead == 0) asm volatile("bar.arrive 4, %0;" ::"n"(2 * kWarpgroupThreads));
        }
        last_input = input_turn;
        input_turn.advance();
      } while (++chunk < share.count);
      finish_products(sums);
      inputs[warpgroup].release(last_input);
      if (kKeepsWeights) {
        weight_turn = {};
      } else {
        weights.release(last_weights);
      }
      end(a_block, tile_at(p.tiling, index, kTileHeight), sums);
    });
  }
};
