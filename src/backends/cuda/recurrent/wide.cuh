// All steps of an LSTM with many units and many streams in one kernel, for Hopper. This text is compiled at run time,
// after hopper/instructions.cuh and cells.cuh.
//
// A team of blocks holds the weights in shared memory, and each block has the cells of kBlockUnits. A chain is a
// warpgroup in each block of a team, which takes kStreams through time. While one chain waits for the other blocks, a
// second can multiply. The launch is cooperative, which guarantees that all blocks run at once.
//
// A gradient's product is four times as deep, and a block that took all of it would read four times as much. So four
// neighbours take a gate each, for the units of all four, and then exchange their parts.
//
// The host defines kBlockUnits, kTeamBlocks, kChains, kStreams, kSlots, kSlotBytes and multiply_add().
using namespace cortado::cuda::recurrent;

constexpr int kColumns = kGates * kBlockUnits, kOctets = kBlockUnits / 8;
constexpr int kChunks = (kUnits + kBoxChannels - 1) / kBoxChannels, kChunkBytes = kColumns * kLineBytes;

__device__ __forceinline__ void announce(Arrivals& at) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(&at.count) : "memory");
}
__device__ __forceinline__ void await_arrivals(const Arrivals& at, unsigned wanted) {
  unsigned count;
  do {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(&at.count) : "memory");
  } while (count < wanted);
}

struct Chain {
  const WideArguments& a;
  int index;
  Ring<kSlots>& ring;
  const int member = blockIdx.x % kTeamBlocks, first_stream = (blockIdx.x / kTeamBlocks * kChains + index) * kStreams;
  const int own_gate = kIsGradient ? member % kGates : 0;

  // A product reads 64 rows whatever a slot has, so the weights come last.
  __device__ static unsigned weights() { return tile_memory() + kChains * kSlots * kSlotBytes; }
  __device__ unsigned slot(Turn<kSlots> turn) const {
    return tile_memory() + (index * kSlots + turn.slot) * kSlotBytes;
  }
  // They count the blocks that have stored their results, and the neighbours that have stored their parts.
  __device__ Arrivals& results_stored() const { return a.arrivals[((blockIdx.x - member) * kChains + index) * 2]; }
  __device__ Arrivals& parts_stored() const { return a.arrivals[((blockIdx.x - own_gate) * kChains + index) * 2 + 1]; }
  __device__ void meet() const { asm volatile("bar.sync %0, %1;" ::"r"(1 + index), "n"(kWarpgroupThreads) : "memory"); }
  __device__ static bool is_speaker() { return threadIdx.x % kWarpgroupThreads == 0; }

  __device__ __forceinline__ void fetch_weights(Barrier& done) const {
    done.expect(kChunks * kChunkBytes);
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      EACH(i, kGates) {
        const int row = kIsGradient ? (member - own_gate + i) * kBlockUnits : i * kUnits + member * kBlockUnits;
        copy_box(weights() + chunk * kChunkBytes + i * kBlockUnits * kLineBytes, a.weights, chunk * kBoxChannels,
                 {0, row, own_gate, 0}, done);
      }
    }
  }

  __device__ __forceinline__ void fetch_states() const {
    Turn<kSlots> turn;
    for (int step = kIsGradient ? 1 : 0; step < a.p.steps; ++step) {
      await_arrivals(results_stored(), step * kTeamBlocks);
      asm volatile("fence.proxy.async.global;" ::: "memory");
      const Tile corner = {0, (step > 0 ? time_of(a.p, step - 1) * a.p.streams : 0) + first_stream, own_gate, 0};
      for (int chunk = 0; chunk < kChunks; ++chunk, turn.advance()) {
        copy_box(slot(turn), step > 0 ? a.results : a.first_hidden, chunk * kBoxChannels, corner,
                 ring.claim(turn, kStreams * kLineBytes));
      }
    }
  }

  __device__ __forceinline__ void multiply(float (&sums)[kColumns / 2], Turn<kSlots>& turn) const {
    Turn<kSlots> last;
#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk, turn.advance()) {
      ring.await(turn);
      const Descriptor states = describe(slot(turn), kLineBytes, 0, 8 * kLineBytes);
      const Descriptor filters = describe(weights() + chunk * kChunkBytes, kLineBytes, 0, 8 * kLineBytes);
      begin_products(sums);
      EACH(i, kLineBytes / 32) multiply_add(sums, moved(states, i * 32), moved(filters, i * 32));
      finish_earlier_products();
      if (chunk > 0) ring.release(last);
      last = turn;
    }
    finish_products(sums);
    ring.release(last);
  }

  // A thread has two streams, and two of every eight columns.
  __device__ int stream(int half) const {
    return first_stream + threadIdx.x % kWarpgroupThreads / 32 * 16 + half * 8 + threadIdx.x % 32 / 4;
  }
  __device__ bool has_stream(int half) const { return stream(half) < min(first_stream + kStreams, a.p.streams); }
  __device__ int unit(int octet) const { return member * kBlockUnits + octet * 8 + threadIdx.x % 4 * 2; }
  __device__ bool has_cells(int half, int octet) const { return has_stream(half) && unit(octet) < kUnits; }
  __device__ float2* part(int gate, int half, int of_unit) const {
    return reinterpret_cast<float2*>(a.parts + (gate * a.p.streams + stream(half)) * kUnits + of_unit);
  }

  // Leaves the sums of the thread's own cells first. No part is overwritten before the whole team has ended the step.
  __device__ __forceinline__ void exchange(float (&sums)[kColumns / 2], int step) const {
    EACH(half, 2) EACH(i, kColumns / 8) {
      const int to = unit(i - own_gate * kOctets);
      if (has_stream(half) && to < kUnits)
        *part(own_gate, half, to) = {sums[4 * i + 2 * half], sums[4 * i + 2 * half + 1]};
    }
    meet();
    if (is_speaker()) announce(parts_stored()), await_arrivals(parts_stored(), step * kGates);
    meet();
    EACH(half, 2) EACH(octet, kOctets) {
      float2 total = {};
      EACH(gate, kGates) {
        const float2 more = has_cells(half, octet) ? __ldcg(part(gate, half, unit(octet))) : float2{};
        total.x += more.x, total.y += more.y;
      }
      sums[4 * octet + 2 * half] = total.x, sums[4 * octet + 2 * half + 1] = total.y;
    }
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_cells(Visit visit) const {
    EACH(half, 2) EACH(octet, kOctets) {
      if (has_cells(half, octet)) visit(half, octet);
    }
  }

  __device__ __forceinline__ void run() const {
    Cells cells[2][kOctets];
    for_each_cells([&](int half, int octet) INLINED {
      cells[half][octet] = Cells(stream(half), unit(octet));
      cells[half][octet].set_up(a.p);
    });
    Turn<kSlots> turn;
    for (int step = 0; step < a.p.steps; ++step) {
      Given given[2][kOctets];
      for_each_cells([&](int half, int octet) INLINED { given[half][octet] = cells[half][octet].fetch(a.p, step); });
      float products[kColumns / 2] = {};
      if (!kIsGradient || step > 0) {
        multiply(products, turn);
        if (kIsGradient) exchange(products, step);
      }

      Kept kept[2][kOctets];
      for_each_cells([&](int half, int octet) INLINED {
        float sums[kSumGroups][2];
        EACH(group, kSumGroups) EACH(i, 2) sums[group][i] = products[4 * (group * kOctets + octet) + 2 * half + i];
        Cells& own = cells[half][octet];
        kept[half][octet] = own.advance(given[half][octet], sums, [&](int group, const float(&pair)[2]) {
          store(own.results_of(a.p, step) + group * kUnits, pair);
        });
      });
      meet();
      if (is_speaker()) announce(results_stored());
      for_each_cells([&](int half, int octet) INLINED { cells[half][octet].keep(a.p, step, kept[half][octet]); });
    }
  }
};

// The warpgroups come first, and then a warp for each that fetches its operands.
extern "C" __global__ void __launch_bounds__(kChains* kChainThreads, 1) run_steps(const GRID_CONSTANT WideArguments a) {
  __shared__ Ring<kSlots> rings[kChains];
  __shared__ Barrier weights_fetched;
  if (threadIdx.x == 0) {
    EACH(i, kChains) rings[i].set_up(kWarpgroupThreads / 32);
    weights_fetched.set_up(1);
    publish_shared_writes();
  }
  __syncthreads();

  const int warp = warp_number();
  const bool only_copies = warp >= 4 * kChains;
  const int index = only_copies ? warp - 4 * kChains : warp / 4;
  const Chain chain{a, index, rings[index]};
  if (chain.first_stream >= a.p.streams) return;
  if (!only_copies) {
    weights_fetched.wait(0);
    chain.run();
  } else if (threadIdx.x % 32 == 0) {
    if (index == 0) chain.fetch_weights(weights_fetched);
    chain.fetch_states();
  }
}
