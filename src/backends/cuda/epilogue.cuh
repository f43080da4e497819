// What a convolution's kernel and its generated epilogue agree on. This text is compiled at run time, after
// epilogue_layout.h.

// A predicate keeps the rows of a thread in one stretch of code, which a branch would cut up.
template <typename T, int N>
__device__ __forceinline__ void store_if(bool is_wanted, T* to, const float (&x)[N]) {
  constexpr int kWords = sizeof(T) * N / 4;
  if constexpr (kWords == 1) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int{is_wanted}), "l"(to),
                 "r"(word(to, x, 0)));
  } else if constexpr (kWords == 2) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(int{is_wanted}),
                 "l"(to), "r"(word(to, x, 0)), "r"(word(to, x, 1)));
  } else {
    EACH(i, kWords / 4) {
      asm volatile(
          "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(int{is_wanted}),
          "l"(reinterpret_cast<uint4*>(to) + i), "r"(word(to, x, 4 * i)), "r"(word(to, x, 4 * i + 1)),
          "r"(word(to, x, 4 * i + 2)), "r"(word(to, x, 4 * i + 3)));
    }
  }
}

// Brings this block's channels of a pixel of its section into the L2 cache.
__device__ __forceinline__ void prefetch_channels(const cortado::cuda::EpilogueStream& input,
                                                  const cortado::cuda::EpilogueLayout& layout, int pixel) {
  constexpr int kCacheLine = 128;
  const int channel = blockIdx.x * layout.block_channels;
  const char* const first = input.address + blockIdx.z * input.section_bytes +
                            static_cast<long long>(pixel) * input.pixel_bytes + channel * input.element_bytes;
  const int bytes = min(layout.block_channels, layout.channels - channel) * input.element_bytes;
  for (int at = -static_cast<int>(reinterpret_cast<unsigned long long>(first) % kCacheLine); at < bytes;
       at += kCacheLine) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(first + max(at, 0)));
  }
}

// One of the threads that run an epilogue. It keeps its vector of channels, and takes every `block_rows`-th row.
struct EpilogueThread {
  int index, count;  // among those threads
  int block_place, block_row, block_rows;
  bool has_work;
  int place;  // one that exists, even without work
  int columns, first_result, results, split;
  void* table;  // shared memory for `count` vectors of partial results

  // The grid's x counts blocks of channels, its y the blocks that share their rows, and its z images.
  __device__ EpilogueThread(const cortado::cuda::EpilogueLayout& layout, int width, int index, int count, void* table)
      : index(index), count(count), columns(layout.block_channels), table(table) {
    const int block_places = columns / width, first_channel = blockIdx.x * columns;
    block_place = index % block_places, block_row = index / block_places, block_rows = count / block_places;
    results = min(columns, layout.channels - first_channel);
    has_work = block_row < block_rows && block_place * width < results;
    place = (blockIdx.z * layout.channels + first_channel) / width + (has_work ? block_place : 0);
    first_result = (layout.results_by_image ? blockIdx.z * layout.channels : 0) + first_channel;
    split = (layout.results_by_image ? 0 : blockIdx.z * gridDim.y) + blockIdx.y;
  }

  __device__ void meet() const { asm volatile("bar.sync 1, %0;" ::"r"(count) : "memory"); }

  // Merges the threads' accumulators in a fixed order, and calls store(result, total) for each channel.
  template <typename Kind, int kLanes, typename Store>
  __device__ __forceinline__ void merge(const Kind (&totals)[kLanes], int taken, Store store) const {
    auto* const partials = static_cast<typename Kind::Partial*>(table);
    meet();
    if (has_work) EACH(v, kLanes) partials[block_row * columns + block_place * kLanes + v] = totals[v].partial(taken);
    meet();
    for (int column = index; column < results; column += count) {
      store(first_result + column, merge_column<Kind>(partials, column, columns, 0, 1, block_rows));
    }
  }
};
