// A 1 x 1 convolution with a generated epilogue. This text is compiled at run time, after instructions.cuh and the
// epilogue's.
//
// A block keeps one block of channels, and takes tiles of pixels. One thread fetches them, one warpgroup multiplies,
// and two run the epilogue. The results reach those through shared memory, so that each of their threads has a vector
// of neighbouring channels, as in a Map's own kernel. If there is a prologue, it gets one of those two, and three more
// warps.
//
// The host defines Element, kColumns of the product, kSteps of it in a chunk, kHasTransposedWeights, kPrefetches,
// kEpilogueThreads, and multiply_add().

constexpr int kChunkTerms = kLineBytes / sizeof(Element);
constexpr int kHalfBytes = kProductSlotBytes / 2;  // of a tile, which one instruction takes
constexpr int kTransposedBoxBytes = kChunkTerms * kLineBytes;

struct ProductLaunch {
  ProductArguments p;
#ifdef HAS_PROLOGUE
  prologue::Arguments prologue;
#endif
  Arguments a;
};

struct Block {
  const ProductArguments& p;
  Ring<kMostProductSlots>& operands;
  Ring<kMostResultSlots>& results;
  Barrier (&transformed)[kMostProductSlots];  // by the prologue, if there is one

  __device__ int first_pixel(int tile) const { return (p.goes_backwards ? p.tiles - 1 - tile : tile) * p.tile_pixels; }
  __device__ int pixels_of(int tile) const { return min(p.tile_pixels, p.section_pixels - first_pixel(tile)); }
  __device__ unsigned pixel_slot(int slot) const { return tile_memory() + slot * kProductSlotBytes; }
  __device__ unsigned weight_slot(int slot) const { return pixel_slot(p.slots) + slot * p.weight_slot_bytes; }
  __device__ unsigned result_slot(int slot) const {
    return weight_slot(p.keeps_weights ? p.chunks : p.slots) + slot * kProductPixels * p.result_pitch;
  }

  __device__ __forceinline__ void fetch() const {
    const int channel = blockIdx.x * p.layout.block_channels;
    Turn<kMostProductSlots> turn;
    for (int tile = blockIdx.y; tile < p.tiles; tile += gridDim.y) {
      const bool needs_weights = !p.keeps_weights || tile == blockIdx.y;
      for (int chunk = 0; chunk < p.chunks; ++chunk, turn.advance(p.slots)) {
        const int part = chunk < p.first_chunks ? 0 : 1, term = (chunk - part * p.first_chunks) * kChunkTerms;
        Barrier& filled = operands.claim(turn, kProductSlotBytes + (needs_weights ? p.weight_slot_bytes : 0));
        copy_box(pixel_slot(turn.slot), p.pixels[part], term, {static_cast<int>(blockIdx.z), 0, first_pixel(tile)},
                 filled);
        if (!needs_weights) continue;
        const unsigned to = weight_slot(p.keeps_weights ? chunk : turn.slot);
        if constexpr (kHasTransposedWeights) {
          EACH(box, (kColumns - 1) / kBoxChannels + 1) {
            copy_box(to + box * kTransposedBoxBytes, p.weights[part], channel + box * kBoxChannels, {0, 0, term},
                     filled);
          }
        } else {
          copy_box(to, p.weights[part], term, {0, 0, channel}, filled);
        }
      }
    }
  }

#ifdef HAS_PROLOGUE
  __device__ __forceinline__ void run_prologue(const prologue::Arguments& a, int index) const {
    const PrologueThread thread{a, index, p.terms, result_slot(p.result_slots)};
    thread.fill_table();
    Turn<kMostProductSlots> turn;
    for (int tile = blockIdx.y; tile < p.tiles; tile += gridDim.y) {
      for (int chunk = 0; chunk < p.chunks; ++chunk, turn.advance(p.slots)) {
        operands.await(turn);
        thread.transform(pixel_slot(turn.slot), chunk);
        publish_shared_writes();
        transformed[turn.slot].arrive();
      }
    }
    asm volatile("bar.arrive 3, %0;" ::"n"(kEpilogueThreads + PrologueThread::kCount) : "memory");
  }
#endif

  // Puts 64 rows of results in their slot. A thread holds two neighbouring columns of every eight, in two rows.
  __device__ __forceinline__ void hand_over(const float (&sums)[kColumns / 2], unsigned rows) const {
    const int lane = threadIdx.x % 32;
    rows += threadIdx.x % kWarpgroupThreads / 32 * 16 * p.result_pitch;
    if constexpr (kIsFloat) {
      const unsigned own = rows + lane / 4 * p.result_pitch + lane % 4 * 8;
      EACH(i, kColumns / 4)
      shared_at<float2>(own + i % 2 * 8 * p.result_pitch + i / 2 * 32) = {sums[2 * i], sums[2 * i + 1]};
    } else {
      const unsigned own = rows + lane % 16 * p.result_pitch + lane / 16 * 16;
      constexpr const Element* kType = nullptr;
      EACH(i, kColumns / 16) {
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                     :
                     : "r"(own + i * 32), "r"(word(kType, sums, 4 * i)), "r"(word(kType, sums, 4 * i + 1)),
                       "r"(word(kType, sums, 4 * i + 2)), "r"(word(kType, sums, 4 * i + 3))
                     : "memory");
      }
    }
  }

  // The epilogue's threads are too few to hide the memory's latency. The multiplying ones are a tile or two ahead.
  __device__ __forceinline__ void prefetch(int tile) const {
    const int row = threadIdx.x % kWarpgroupThreads;
    if (row < pixels_of(tile))
      EACH(i, kPrefetches) prefetch_channels(p.prefetches[i], p.layout, first_pixel(tile) + row);
  }

  __device__ __forceinline__ void multiply() const {
    constexpr int kStepBytes = 32;
    constexpr int kWeightStep = kHasTransposedWeights ? kStepBytes / sizeof(Element) * kLineBytes : kStepBytes;
    Turn<kMostProductSlots> turn, last;
    Turn<kMostResultSlots> result_turn;
    for (int tile = blockIdx.y; tile < p.tiles; tile += gridDim.y, result_turn.advance(p.result_slots)) {
      if (p.prefetching) prefetch(tile);
      float sums[2][kColumns / 2] = {};
      for (int chunk = 0; chunk < p.chunks; ++chunk, turn.advance(p.slots)) {
        operands.await(turn);
#ifdef HAS_PROLOGUE
        transformed[turn.slot].wait(turn.phase);
#endif
        const Descriptor pixels = describe(pixel_slot(turn.slot), kLineBytes, 0, 8 * kLineBytes);
        const Descriptor weights = describe(weight_slot(p.keeps_weights ? chunk : turn.slot), kLineBytes,
                                            kHasTransposedWeights ? kTransposedBoxBytes : 0, 8 * kLineBytes);
        EACH(half, 2) begin_products(sums[half]);
        EACH(step, kSteps) EACH(half, 2) {
          multiply_add(sums[half], moved(pixels, half * kHalfBytes + step * kStepBytes),
                       moved(weights, step * kWeightStep));
        }
        // These products run while the next chunk is awaited.
        finish_earlier_products();
        if (chunk > 0) operands.release(last);
        last = turn;
      }
      EACH(half, 2) finish_products(sums[half]);
      operands.release(last);

      results.freed[result_turn.slot].wait(result_turn.phase ^ 1);
      EACH(half, 2) hand_over(sums[half], result_slot(result_turn.slot) + half * 64 * p.result_pitch);
      results.filled[result_turn.slot].arrive();
    }
  }

  template <typename Load, typename Apply>
  __device__ __forceinline__ void consume(const EpilogueThread& thread, Load load, Apply apply) const {
    const int step = thread.block_rows, own_bytes = thread.block_place * kWidth * sizeof(Element);
    Turn<kMostResultSlots> turn;
    for (int tile = blockIdx.y; tile < p.tiles; tile += gridDim.y, turn.advance(p.result_slots)) {
      const int origin = first_pixel(tile), pixels = pixels_of(tile), real_rows = thread.has_work ? pixels : 0;
      const unsigned slot = result_slot(turn.slot) + own_bytes;
#pragma unroll 1
      for (int top = 0; top < pixels; top += kUnroll * step) {
        const auto row = [&](int u) { return top + thread.block_row + u * step; };
        EACH(u, kUnroll) load(u, origin + min(row(u), pixels - 1));
        if (top == 0) results.await(turn);
        EACH(u, kUnroll) {
          Pack<Element, kWidth> given;
          ::load(given, &shared_at<Element>(slot + min(row(u), pixels - 1) * p.result_pitch));
          apply(u, origin + min(row(u), pixels - 1), given, row(u) < real_rows);
        }
      }
      results.release(turn);
    }
#ifdef HAS_PROLOGUE
    // The prologue has long ended, which compute-sanitizer cannot tell through the other barriers.
    asm volatile("bar.sync 3, %0;" ::"n"(kEpilogueThreads + PrologueThread::kCount) : "memory");
#endif
  }
};

extern "C" __global__ void __launch_bounds__(kProductThreads, 1) product(const GRID_CONSTANT ProductLaunch launch) {
  __shared__ Ring<kMostProductSlots> operands;
  __shared__ Ring<kMostResultSlots> results;
  __shared__ Barrier transformed[kMostProductSlots];
  if (threadIdx.x == 0) {
#ifdef HAS_PROLOGUE
    EACH(slot, kMostProductSlots) transformed[slot].set_up(kPrologueWarps);
#endif
    EACH(part, 2) if (part == 0 || launch.p.chunks > launch.p.first_chunks) {
      prefetch_map(launch.p.pixels[part]), prefetch_map(launch.p.weights[part]);
    }
    operands.set_up(4);
    EACH(slot, kMostResultSlots) results.filled[slot].set_up(4), results.freed[slot].set_up(kEpilogueThreads / 32);
    publish_shared_writes();
  }
  __syncthreads();
  await_inputs();
  admit_successor();

  const Block block{launch.p, operands, results, transformed};
  const int warpgroup = warp_number() / 4;
#ifdef HAS_PROLOGUE
  if (warpgroup % 2 == 1) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 88;");
    // The last warp only fetches.
    const int index = threadIdx.x - (warpgroup + 1) / 2 * kWarpgroupThreads;
    if (index < PrologueThread::kCount) block.run_prologue(launch.prologue, index);
    if (index == PrologueThread::kCount) block.fetch();
#else
  if (warpgroup == 3) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    if (threadIdx.x % kWarpgroupThreads == 0) block.fetch();
#endif
  } else if (warpgroup == 2) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 168;");
    block.multiply();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 160;");
    // The partial results take the place of the pixels, which are all multiplied by then.
    const EpilogueThread thread(launch.p.layout, kWidth, threadIdx.x, kEpilogueThreads,
                                &shared_at<char>(tile_memory()));
    run_epilogue(launch.a, thread, [&](auto load, auto apply) INLINED { block.consume(thread, load, apply); });
  }
}
