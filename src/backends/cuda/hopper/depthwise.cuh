// A depthwise 3 x 3 or 5 x 5 convolution in any direction. This text is compiled at run time, after instructions.cuh
// and the epilogue's.
//
// A block keeps one block of channels. Its tiles come to shared memory with their halo and with zeros for the padding,
// several ahead. A thread takes kWidth channels of kThreadColumns columns, and goes down the tile's rows, so that it
// widens each input once for all the taps that meet it.
//
// The host defines Element, Result, IS_WEIGHT_GRADIENT, kIsDataGradient, kTaps, kStride, kRowPhase and kColumnPhase.
// For a weight gradient, it also defines the kWidth and kUnroll that otherwise the epilogue does.

#define ROWS (DepthwiseAxis{kIsDataGradient, kTaps, kStride, kRowPhase})
#define COLUMNS (DepthwiseAxis{kIsDataGradient, kTaps, kStride, kColumnPhase})
constexpr int kTileRows = kUnroll / kThreadColumns, kAllTaps = kTaps * kTaps;
constexpr int kInputRows = ROWS.inputs_for(kTileRows), kInputColumns = COLUMNS.inputs_for(kThreadColumns);

// Calls work(Index<0>()), work(Index<1>())... The compiler would leave a loop of this size rolled, whatever it is told.
template <int kValue>
struct Index {
  static constexpr int value = kValue;
};
template <int kEnd, int kNext = 0, typename Work>
__device__ __forceinline__ void for_each_index(Work work) {
  if constexpr (kNext < kEnd) {
    work(Index<kNext>());
    for_each_index<kEnd, kNext + 1>(work);
  }
}

struct Lanes {
  float at[kWidth];
};

__device__ __forceinline__ Lanes lanes_at(unsigned address) {
  Pack<Element, kWidth> pack;
  load(pack, &shared_at<Element>(address));
  Lanes lanes;
  EACH(v, kWidth) lanes.at[v] = lane(pack, v);
  return lanes;
}

__device__ __forceinline__ void add_product(Lanes& sum, const Lanes& a, const Lanes& b) {
  EACH(v, kWidth) sum.at[v] += a.at[v] * b.at[v];
}

class Walker {
 public:
  __device__ __forceinline__ Walker(const DepthwiseArguments& p, const EpilogueThread& thread,
                                    Ring<kMostDepthwiseSlots>& ring)
      : p_(p),
        thread_(thread),
        ring_(ring),
        pixel_bytes_(p.layout.block_channels * sizeof(Element)),
        worker_(min(thread.block_row, p.workers - 1)) {
    if (threadIdx.x == 0) {
      prefetch_map(p.input);
      ring.set_up(kDepthwiseThreads / 32);
      publish_shared_writes();
    }
    __syncthreads();
  }

  __device__ bool has_work() const { return thread_.has_work && thread_.block_row < p_.workers; }

  // Calls work(the thread's first output, await) for each tile. await() gives the address of the tile.
  template <typename Work>
  __device__ __forceinline__ void for_each_tile(Work work) const {
    Turn<kMostDepthwiseSlots> turn, fetch_turn;
    int next = blockIdx.y;
    const auto fetch = [&] {
      if (threadIdx.x != 0 || next >= p_.tiles) return;
      const Tile tile = corner_of(next);
      const int channel = blockIdx.x * p_.layout.block_channels;
      const unsigned slot = tile_memory() + fetch_turn.slot * p_.slot_bytes;
      Barrier& filled = ring_.claim(fetch_turn, p_.copied_bytes);
      copy_box(slot, p_.input, channel,
               {tile.image, p_.top + ROWS.input_step(tile.top), p_.left + COLUMNS.input_step(tile.left)}, filled);
      if (IS_WEIGHT_GRADIENT) copy_box(slot + p_.input_bytes, p_.dy, channel, tile, filled);
      fetch_turn.advance(p_.slots), next += gridDim.y;
    };
    for (int slot = 1; slot < p_.slots; ++slot) fetch();
    const bool is_warp_busy = __any_sync(~0U, has_work());
#pragma unroll 1
    for (int index = blockIdx.y; index < p_.tiles; index += gridDim.y, turn.advance(p_.slots)) {
      fetch();
      __syncwarp();
      Tile first = corner_of(index);
      first.left += worker_ * kThreadColumns;
      const auto await = [&] {
        ring_.await(turn);
        return tile_memory() + turn.slot * p_.slot_bytes +
               thread_.block_place * kWidth * static_cast<unsigned>(sizeof(Element));
      };
      is_warp_busy ? work(first, await) : void(await());
      ring_.release(turn);
    }
  }

  // Calls visit(output's row, its column, tap, input) for each product, and finish(row) once a row has had all of its
  // own.
  template <typename Visit, typename Finish>
  __device__ __forceinline__ void for_each_term(unsigned tile, Visit visit, Finish finish) const {
    tile += COLUMNS.input_step(kThreadColumns) * worker_ * pixel_bytes_;
    for_each_index<kInputRows>([&](auto index) INLINED {
      constexpr int i = decltype(index)::value;
      Lanes inputs[kInputColumns];
      EACH(j, kInputColumns) inputs[j] = lanes_at(tile + (i * p_.box_width + j) * pixel_bytes_);
      EACH(row, kTileRows) {
        EACH(tap_row, kTaps) if (ROWS.input_at(row, tap_row) == i) EACH(tap, kTaps) EACH(column, kThreadColumns) {
          const int j = COLUMNS.input_at(column, tap);
          if (j >= 0) visit(row, column, tap_row * kTaps + tap, inputs[j]);
        }
        if (ROWS.inputs_for(row + 1) == i + 1) finish(row);
      }
    });
  }

  __device__ __forceinline__ Lanes dy_at(unsigned tile, int row, int column) const {
    return lanes_at(tile + p_.input_bytes + ((row * p_.workers + worker_) * kThreadColumns + column) * pixel_bytes_);
  }

 private:
  __device__ __forceinline__ Tile corner_of(int index) const {
    const unsigned own = p_.goes_backwards ? p_.tiles - 1 - index : index, row = own / p_.across;
    return {static_cast<int>(row / p_.down), static_cast<int>(row % p_.down * kTileRows),
            static_cast<int>(own % p_.across * p_.workers * kThreadColumns)};
  }

  const DepthwiseArguments& p_;
  const EpilogueThread& thread_;
  Ring<kMostDepthwiseSlots>& ring_;
  int pixel_bytes_, worker_;
};

#if IS_WEIGHT_GRADIENT

// Each block leaves its sums as partials[split][tap][channel].
extern "C" __global__ void __launch_bounds__(kDepthwiseThreads, kDepthwiseBlocks)
    depthwise(const GRID_CONSTANT DepthwiseArguments p) {
  __shared__ Ring<kMostDepthwiseSlots> ring;
  float* const table = &shared_at<float>(tile_memory());
  const EpilogueThread thread(p.layout, kWidth, threadIdx.x, kDepthwiseThreads, table);
  const Walker walker(p, thread, ring);
  await_inputs();
  admit_successor();

  Lanes sums[kAllTaps] = {};
  walker.for_each_tile([&](Tile, auto await) INLINED {
    const unsigned tile = await();
    Lanes dy[kTileRows][kThreadColumns];
    walker.for_each_term(
        tile,
        [&](int row, int column, int tap, const Lanes& x) INLINED {
          if (tap == 0) dy[row][column] = walker.dy_at(tile, row, column);
          add_product(sums[tap], dy[row][column], x);
        },
        [](int) {});
  });

  __syncthreads();
  if (walker.has_work()) EACH(tap, kAllTaps) {
      store(table + (thread.block_row * kAllTaps + tap) * thread.columns + thread.block_place * kWidth, sums[tap].at);
    }
  __syncthreads();
  for (int at = threadIdx.x; at < kAllTaps * thread.columns; at += kDepthwiseThreads) {
    const int tap = at / thread.columns, column = at % thread.columns;
    if (column >= thread.results) continue;
    static_cast<float*>(p.partials)[(blockIdx.y * kAllTaps + tap) * p.layout.channels + thread.first_result + column] =
        merge_column<Sum>(table, at, kAllTaps * thread.columns, 0, 1, p.workers);
  }
}

extern "C" __global__ void __launch_bounds__(kDepthwiseMergeThreads) merge(const GRID_CONSTANT DepthwiseArguments p) {
  constexpr int kAdders = kDepthwiseMergeThreads / kMergedWeights;
  __shared__ float table[kDepthwiseMergeThreads];
  const int count = kAllTaps * p.layout.channels, at = blockIdx.x * kMergedWeights + threadIdx.x % kMergedWeights;
  await_inputs();
  admit_successor();
  if (at < count) {
    table[threadIdx.x] = merge_column<Sum>(static_cast<const float*>(p.partials), at, count,
                                           threadIdx.x / kMergedWeights, kAdders, p.splits);
  }
  __syncthreads();
  if (at >= count || threadIdx.x >= kMergedWeights) return;
  put(static_cast<Result*>(p.weights)[at % p.layout.channels * kAllTaps + at / p.layout.channels],
      merge_column<Sum>(table, threadIdx.x, kMergedWeights, 0, 1, kAdders));
}

#else

struct DepthwiseLaunch {
  DepthwiseArguments p;
  Arguments a;
};

template <typename Load, typename Apply>
__device__ __forceinline__ void convolve(const DepthwiseArguments& p, const Walker& walker, int channel, Load load,
                                         Apply apply) {
  // The filters of a thread's channels follow each other, and are turned into a vector for each tap. Adding 0
  // keeps the assembler from holding them narrow and widening them for every use.
  Lanes filters[kAllTaps];
  EACH(piece, kAllTaps) {
    Pack<Element, kWidth> numbers;
    ::load(numbers, static_cast<const Element*>(p.weights) + channel * kAllTaps + piece * kWidth);
    EACH(v, kWidth)
    filters[(piece * kWidth + v) % kAllTaps].at[(piece * kWidth + v) / kAllTaps] = lane(numbers, v) + 0.F;
  }

  walker.for_each_tile([&](Tile first, auto await) INLINED {
    const int rows = p.height - first.top, columns = walker.has_work() ? p.width - first.left : 0;
    const auto pixel = [&](int row, int column) {
      return (first.image * p.height + first.top + min(row, rows - 1)) * p.width +
             min(first.left + column, p.width - 1);
    };
    EACH(u, kUnroll) load(u, pixel(u / kThreadColumns, u % kThreadColumns));
    Lanes sums[kTileRows][kThreadColumns] = {};
    walker.for_each_term(
        await(),
        [&](int row, int column, int tap, const Lanes& input)
            INLINED { add_product(sums[row][column], filters[tap], input); },
        [&](int row) INLINED {
          EACH(column, kThreadColumns) {
            Pack<Result, kWidth> given;
            EACH(i, sizeof(given) / 4)
            given.words[i] = word(static_cast<const Result*>(nullptr), sums[row][column].at, i);
            apply(row * kThreadColumns + column, pixel(row, column), given, row < rows && column < columns);
          }
        });
  });
}

extern "C" __global__ void __launch_bounds__(kDepthwiseThreads, kDepthwiseBlocks)
    depthwise(const GRID_CONSTANT DepthwiseLaunch launch) {
  __shared__ Ring<kMostDepthwiseSlots> ring;
  const EpilogueThread thread(launch.p.layout, kWidth, threadIdx.x, kDepthwiseThreads, &shared_at<char>(tile_memory()));
  const Walker walker(launch.p, thread, ring);
  await_inputs();
  admit_successor();
  run_epilogue(launch.a, thread,
               [&](auto load, auto apply) INLINED { convolve(launch.p, walker, thread.place * kWidth, load, apply); });
}

#endif
