// All steps of a RecurrenceOp in one kernel. This text is compiled at run time, after cells.cuh and
// warp_products.cuh.
//
// Streams do not depend on each other. A team of blocks takes kStreams of them through time, and holds all the weights
// in its registers: each block those of kBlockUnits. The weights are the rows of the tensor cores' product, and the
// streams its columns. A block's warps split the rows and the depth, and add up their sums through shared memory.
//
// At each step a block needs the whole team's results. The host fills the result tensor with kPending, and a warp reads
// its part again and again until none of that is left. So the numbers are their own flags, and nothing waits for a
// fence. The launch is cooperative, which guarantees that all blocks run at once. A team of one uses shared memory.
//
// The host defines kBlockUnits, kStreams, kRowSplits, kSumPitch and kStatePitch.

constexpr int divide_up(int a, int b) { return (a + b - 1) / b; }

constexpr int kWarps = 8, kDepthSplits = kWarps / kRowSplits;
constexpr int kTeamBlocks = divide_up(kUnits, kBlockUnits);
constexpr int kRows = kSumGroups * kBlockUnits;
// A warp has kRowTiles of 16 rows, kStreamTiles of 8 streams, and kSlabs of the depth. A slab is a vector for each of
// four threads. A sum may be taken in any order, so a thread uses its vector for two products as it comes.
constexpr int kVector = 16 / sizeof(Element), kSlab = 4 * kVector;
constexpr int kRowTiles = divide_up(kRows, 16 * kRowSplits), kStreamTiles = divide_up(kStreams, 8);
constexpr int kSlabs = divide_up(kDepth, kSlab* kDepthSplits);
constexpr int kVectors = kStreamTiles * kSlabs;  // that a thread reads at each step
constexpr int kVectorsAtOnce = divide_up(kVectors, divide_up(kVectors, 16));
constexpr int kChains = kRowTiles > 2 ? 1 : 2;  // of products that wait for each other, for each tile
constexpr int kLookAhead = 6;                   // in steps
constexpr unsigned kPending = ~0U;              // a NaN, in every type

using warp::multiply_add;
using warp::rounded;

__device__ __forceinline__ uint4 peek(const Element* from) {
  uint4 got;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(got.x), "=r"(got.y), "=r"(got.z), "=r"(got.w)
               : "l"(from)
               : "memory");
  return got;
}

__device__ __forceinline__ void publish(Element* to, const float (&pair)[2]) {
  const auto settled = [&](int i) { return min(word(to, pair, i), kPending - 1); };  // which is a NaN too
  if constexpr (sizeof(Element) == 4) {
    asm volatile("st.relaxed.gpu.global.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(settled(0)), "r"(settled(1)) : "memory");
  } else {
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(settled(0)) : "memory");
  }
}

// One warp's share of the product.
class Multiplier {
 public:
  __device__ __forceinline__ Multiplier(const RecurrenceOperands& p, int first_unit) {
    EACH(tile, kRowTiles) EACH(slab, kSlabs) EACH(half, 2) {
      const int row = row_of(tile, half), unit = first_unit + row % kBlockUnits;
      uint4 got = {};
      if (has_row(tile, half) && unit < kUnits && has_slab(slab)) {
        got = *reinterpret_cast<const uint4*>(static_cast<const Element*>(p.weights) +
                                              (row / kBlockUnits * kUnits + unit) * kDepth + depth_of(slab));
      }
      unsigned(&fragments)[2][4] = weights_[tile][slab];
      fragments[0][half] = rounded(got.x), fragments[0][half + 2] = rounded(got.y);
      fragments[1][half] = rounded(got.z), fragments[1][half + 2] = rounded(got.w);
    }
  }

  // Multiplies the first `streams` rows of `state`, and leaves table[depth split][stream][row].
  template <bool kIsShared>
  __device__ __forceinline__ void run(const Element* state, int streams, bool may_be_pending, float* table) const {
    float sums[kRowTiles][kChains][4] = {};
    EACH(round, divide_up(kVectors, kVectorsAtOnce)) {
      uint4 got[kVectorsAtOnce];
      unsigned highest;
      do {
        EACH(i, kVectorsAtOnce) {
          const int vector = round * kVectorsAtOnce + i, stream = vector / kSlabs * 8 + line_, slab = vector % kSlabs;
          const Element* from = state + stream * (kIsShared ? kStatePitch : kDepth) + depth_of(slab);
          got[i] = {};
          if (vector < kVectors && stream < streams && has_slab(slab)) {
            got[i] = kIsShared ? *reinterpret_cast<const uint4*>(from) : peek(from);
          }
        }
        highest = 0;
        EACH(i, kVectorsAtOnce) highest = max(max(max(highest, got[i].x), got[i].y), max(got[i].z, got[i].w));
      } while (may_be_pending && __any_sync(~0U, highest == kPending));

      EACH(i, kVectorsAtOnce) {
        const int vector = round * kVectorsAtOnce + i, slab = vector % kSlabs;
        if (vector >= kVectors) continue;
        unsigned b[] = {got[i].x, got[i].y, got[i].z, got[i].w};
        if (!kIsShared && !kIsGradient) EACH(j, 4) b[j] = rounded(b[j]);  // the others' writer has done it
        EACH(half, 2) EACH(tile, kRowTiles) {
          multiply_add(sums[tile][half % kChains], weights_[tile][slab][half], b[2 * half], b[2 * half + 1]);
        }
        if (slab == kSlabs - 1) hand_over(sums, vector / kSlabs, table);
      }
    }
  }

 private:
  __device__ int row_of(int tile, int half) const { return (tile * kRowSplits + row_split_) * 16 + half * 8 + line_; }
  __device__ int depth_of(int slab) const { return (depth_split_ * kSlabs + slab) * kSlab + quarter_ * kVector; }
  // The first terms of these are known to the compiler.
  __device__ bool has_row(int tile, int half) const {
    return tile * kRowSplits * 16 + half * 8 < kRows && (kRows % (16 * kRowSplits) == 0 || row_of(tile, half) < kRows);
  }
  __device__ bool has_slab(int slab) const { return kDepth % (kSlab * kDepthSplits) == 0 || depth_of(slab) < kDepth; }

  __device__ __forceinline__ void hand_over(float (&sums)[kRowTiles][kChains][4], int stream_tile, float* table) const {
    EACH(tile, kRowTiles) EACH(i, 4) {
      const int stream = stream_tile * 8 + quarter_ * 2 + i % 2;
      const float sum = kChains == 1 ? sums[tile][0][i] : sums[tile][0][i] + sums[tile][kChains - 1][i];
      if (stream < kStreams && has_row(tile, i / 2)) {
        table[(depth_split_ * kStreams + stream) * kSumPitch + row_of(tile, i / 2)] = sum;
      }
      EACH(chain, kChains) sums[tile][chain][i] = 0;
    }
  }

  const int line_ = threadIdx.x % 32 / 4, quarter_ = threadIdx.x % 4;
  const int row_split_ = threadIdx.x / 32 % kRowSplits, depth_split_ = threadIdx.x / 32 / kRowSplits % kDepthSplits;
  unsigned weights_[kRowTiles][kSlabs][2][4];
};

extern "C" __global__ void __launch_bounds__(kWarps * 32, 1) run_steps(const GRID_CONSTANT RecurrenceOperands p) {
  constexpr bool kIsAlone = kTeamBlocks == 1;
  extern __shared__ float4 dynamic_memory[];
  float* const table = reinterpret_cast<float*>(dynamic_memory);
  Element* const shared_state = reinterpret_cast<Element*>(table + kDepthSplits * kStreams * kSumPitch);
  const int first_unit = blockIdx.x % kTeamBlocks * kBlockUnits, teams = gridDim.x / kTeamBlocks;
  const int own_stream = threadIdx.x / (kBlockUnits / 2), own_unit = threadIdx.x % (kBlockUnits / 2) * 2;
  const int other = threadIdx.x ^ (kWarps * 16);
  const Multiplier multiplier(p, first_unit);

  for (int first = blockIdx.x / kTeamBlocks * kStreams; first < p.streams; first += teams * kStreams) {
    const int streams = min(kStreams, p.streams - first);
    const bool has_cells = own_stream < streams && first_unit + own_unit < kUnits;
    Cells cells(first + own_stream, first_unit + own_unit);
    if (has_cells) cells.set_up(p);
    // The other half of the block looks ahead, since it often has no cells.
    const int other_stream = other / (kBlockUnits / 2), other_unit = first_unit + other % (kBlockUnits / 2) * 2;
    const Cells other_cells(first + other_stream, other_unit);

    for (int step = 0; step < p.steps; ++step) {
      Given given;
      if (has_cells) given = cells.fetch(p, step);
      const bool has_product = !kIsGradient || step > 0;
      if (kIsAlone && step > 0) {
        multiplier.run<true>(shared_state, streams, false, table);
      } else if (has_product) {
        const Element* state = step > 0
                                   ? static_cast<const Element*>(p.results) + time_of(p, step - 1) * p.streams * kDepth
                                   : static_cast<const Element*>(p.first_hidden);
        multiplier.run<false>(state + first * kDepth, streams, step > 0, table);
      }
      __syncthreads();

      if (has_cells) {
        float sums[kSumGroups][2] = {};
        if (has_product) {
          EACH(split, kDepthSplits) EACH(group, kSumGroups) {
            const float2 pair = *reinterpret_cast<const float2*>(table + (split * kStreams + own_stream) * kSumPitch +
                                                                 group * kBlockUnits + own_unit);
            sums[group][0] += pair.x, sums[group][1] += pair.y;
          }
        }
        cells.finish(p, step, given, sums, [&](int group, const float(&pair)[2]) {
          const float operands[] = {float_of(rounded(bits_of(pair[0]))), float_of(rounded(bits_of(pair[1])))};
          if (kIsAlone) store(shared_state + own_stream * kStatePitch + group * kUnits + own_unit, operands);
          Element* const to = cells.results_of(p, step) + group * kUnits;
          kIsAlone ? store(to, pair) : publish(to, kIsGradient ? operands : pair);
        });
      }
      if (other_stream < streams && other_unit < kUnits && step + kLookAhead < p.steps) {
        other_cells.look_ahead(p, step + kLookAhead, !kIsAlone);
      }
      __syncthreads();
    }
  }
}
