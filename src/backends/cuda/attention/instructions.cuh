// What kernels/attention.h asks of a GPU, and its entry points. This text is compiled at run time, after that header
// and warp_products.cuh.
//
// The host defines Element and kHead. Cards before Ampere lack these instructions, and move the same numbers between
// the lanes by shuffles.
using namespace cortado::kernels;

struct Gpu {
  __device__ __forceinline__ static float exchange(float x, int lanes) { return __shfl_xor_sync(~0U, x, lanes); }
  __device__ __forceinline__ static float exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
  }

  // A word is two neighbouring elements.
  __device__ __forceinline__ static unsigned pack(float first, float second) {
    const float both[] = {first, second};
    return word(static_cast<const Element*>(nullptr), both, 0);
  }
  __device__ __forceinline__ static float unpack(unsigned both, int which) {
    return lane(Pack<Element, 2>{{both}}, which);
  }
  __device__ __forceinline__ static unsigned read(const unsigned short* from) {
    return *reinterpret_cast<const unsigned*>(from);
  }
  __device__ __forceinline__ static void write(unsigned short* to, unsigned both) {
    *reinterpret_cast<unsigned*>(to) = both;
  }

#if __CUDA_ARCH__ >= 800
  // To shared memory. What does not exist arrives as zeros.
  template <int kBytes>
  __device__ __forceinline__ static void copy(void* to, const void* from, bool exists) {
    if constexpr (kBytes == 16) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(warp::in_shared(to)), "l"(from),
                   "r"(exists ? 16 : 0)
                   : "memory");
    } else {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(warp::in_shared(to)), "l"(from),
                   "r"(exists ? 4 : 0)
                   : "memory");
    }
  }
  __device__ __forceinline__ static void await_copies_of_block() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
  }

  // Four 8 x 8 squares. Lane 8s + r gives the address of row r of square s.
  template <bool kTransposed>
  __device__ __forceinline__ static void load_squares(unsigned (&to)[4], const unsigned short* line) {
    warp::load_squares<kTransposed>(to, warp::in_shared(line));
  }
  // sums [16, 8] += left [16, 16] * right [16, 8], of which `upper` and `lower` hold the two squares, transposed.
  __device__ __forceinline__ static void multiply_add(float (&sums)[4], const unsigned (&left)[4], unsigned upper,
                                                      unsigned lower) {
    warp::multiply_add(sums, left, upper, lower);
  }
#else
  template <int kBytes>
  __device__ __forceinline__ static void copy(void* to, const void* from, bool exists) {
    EACH(i, kBytes / 4) static_cast<unsigned*>(to)[i] = exists ? static_cast<const unsigned*>(from)[i] : 0;
  }
  __device__ __forceinline__ static void await_copies_of_block() { __syncthreads(); }

  template <bool kTransposed>
  __device__ __forceinline__ static void load_squares(unsigned (&to)[4], const unsigned short* line) {
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
    const auto line_of = [&](int lane) {
      return reinterpret_cast<const unsigned short*>(
          __shfl_sync(~0U, reinterpret_cast<unsigned long long>(line), lane));
    };
    EACH(square, 4) {
      const int first = 8 * square;
      to[square] = kTransposed
                       ? line_of(first + column)[row] | static_cast<unsigned>(line_of(first + column + 1)[row]) << 16
                       : read(line_of(first + row) + column);
    }
  }
  __device__ __forceinline__ static void multiply_add(float (&sums)[4], const unsigned (&left)[4], unsigned upper,
                                                      unsigned lower) {
    const int row = threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
#pragma unroll 1
    for (int pair = 0; pair < 4; ++pair) {
      EACH(square, 2) EACH(i, 4) {
        const unsigned a = __shfl_sync(~0U, left[2 * square + i / 2], 4 * row + pair);
        const unsigned b = __shfl_sync(~0U, square == 0 ? upper : lower, 4 * (column + i % 2) + pair);
        sums[i] += unpack(a, 0) * unpack(b, 0) + unpack(a, 1) * unpack(b, 1);
      }
    }
  }
#endif
};

typedef AttentionBlock<Gpu, kHead> Block;

extern "C" __global__ void __launch_bounds__(kAttentionThreads) forward(const GRID_CONSTANT AttentionOperands p) {
  __shared__ Block::Tile tiles[2];
  Block(p, tiles, blockIdx.x, threadIdx.x, p.queries).forward();
}

extern "C" __global__ void __launch_bounds__(kAttentionThreads)
    query_gradient(const GRID_CONSTANT AttentionOperands p) {
  __shared__ Block::Tile tiles[2];
  Block(p, tiles, blockIdx.x, threadIdx.x, p.queries).query_gradient();
}

extern "C" __global__ void __launch_bounds__(kAttentionThreads) key_gradients(const GRID_CONSTANT AttentionOperands p) {
  __shared__ Block::Tile tiles[2];
  Block(p, tiles, blockIdx.x, threadIdx.x, p.keys).key_gradients();
}
