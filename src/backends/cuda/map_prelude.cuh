// What the generated kernels of MapOps are written in. This text is compiled at run time, after kernels/pointwise.h.
using namespace cortado;

#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define INLINED __attribute__((always_inline))  // for lambdas

struct bf16 {
  unsigned short bits;
};
struct f16 {
  unsigned short bits;
};
typedef float f32;
typedef int i32;
typedef unsigned char u8;

__device__ __forceinline__ float widen(f32 x) { return x; }
__device__ __forceinline__ float widen(i32 x) { return static_cast<float>(x); }
__device__ __forceinline__ float widen(u8 x) { return static_cast<float>(x); }
__device__ __forceinline__ float widen(bf16 x) { return from_bf16(x.bits); }
__device__ __forceinline__ float widen(f16 x) { return from_f16(x.bits); }

__device__ __forceinline__ void put(f32& to, float x) { to = x; }
__device__ __forceinline__ void put(i32& to, float x) { to = static_cast<i32>(x); }
__device__ __forceinline__ void put(u8& to, float x) { to = static_cast<u8>(x); }
__device__ __forceinline__ void put(bf16& to, float x) { to.bits = to_bf16(x); }
__device__ __forceinline__ void put(f16& to, float x) { to.bits = to_f16(x); }

// For tables, which no thread of the kernel writes.
template <typename T>
__device__ __forceinline__ float look_up(const T* at) {
  return widen(__ldg(at));
}
__device__ __forceinline__ float look_up(const bf16* at) { return from_bf16(__ldg(&at->bits)); }
__device__ __forceinline__ float look_up(const f16* at) { return from_f16(__ldg(&at->bits)); }

// N neighbours, moved as whole words. They stay packed until they are used, which saves registers.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  unsigned words[sizeof(T) * N / 4];
};

template <int N>
__device__ __forceinline__ float lane(const Pack<f32, N>& pack, int i) {
  return float_of(pack.words[i]);
}
template <int N>
__device__ __forceinline__ float lane(const Pack<i32, N>& pack, int i) {
  return static_cast<float>(static_cast<int>(pack.words[i]));
}
template <int N>
__device__ __forceinline__ float lane(const Pack<u8, N>& pack, int i) {
  return static_cast<float>((pack.words[i / 4] >> (i % 4 * 8)) & 0xffU);
}
template <int N>
__device__ __forceinline__ float lane(const Pack<bf16, N>& pack, int i) {
  return float_of(i % 2 == 0 ? pack.words[i / 2] << 16 : pack.words[i / 2] & 0xffff0000U);
}
template <int N>
__device__ __forceinline__ float lane(const Pack<f16, N>& pack, int i) {
  return from_f16(static_cast<unsigned short>(pack.words[i / 2] >> (i % 2 * 16)));
}

// The compiler splits a copy of a struct into words unless it is spelt as a vector type.
template <typename T, int N>
__device__ __forceinline__ void load(Pack<T, N>& pack, const T* from) {
  constexpr int kWords = sizeof(pack.words) / 4;
  if constexpr (kWords == 1) {
    pack.words[0] = *reinterpret_cast<const unsigned*>(from);
  } else if constexpr (kWords == 2) {
    const uint2 got = *reinterpret_cast<const uint2*>(from);
    pack.words[0] = got.x, pack.words[1] = got.y;
  } else {
    EACH(i, kWords / 4) {
      const uint4 got = reinterpret_cast<const uint4*>(from)[i];
      unsigned* words = pack.words + 4 * i;
      words[0] = got.x, words[1] = got.y, words[2] = got.z, words[3] = got.w;
    }
  }
}

__device__ __forceinline__ unsigned word(const f32*, const float* x, int i) { return bits_of(x[i]); }
__device__ __forceinline__ unsigned word(const i32*, const float* x, int i) { return static_cast<int>(x[i]); }
__device__ __forceinline__ unsigned word(const u8*, const float* x, int i) {
  unsigned packed = 0;
  EACH(byte, 4) packed |= static_cast<unsigned>(x[4 * i + byte]) << (8 * byte);
  return packed;
}
__device__ __forceinline__ unsigned word(const bf16*, const float* x, int i) {
#if __CUDA_ARCH__ >= 800
  unsigned packed;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(x[2 * i + 1]), "f"(x[2 * i]));
  return packed;
#else
  return to_bf16(x[2 * i]) | static_cast<unsigned>(to_bf16(x[2 * i + 1])) << 16;
#endif
}
__device__ __forceinline__ unsigned word(const f16*, const float* x, int i) {
  return to_f16(x[2 * i]) | static_cast<unsigned>(to_f16(x[2 * i + 1])) << 16;
}

template <typename T, int N>
__device__ __forceinline__ void store(T* to, const float (&x)[N]) {
  constexpr int kWords = sizeof(T) * N / 4;
  if constexpr (kWords == 1) {
    *reinterpret_cast<unsigned*>(to) = word(to, x, 0);
  } else if constexpr (kWords == 2) {
    *reinterpret_cast<uint2*>(to) = make_uint2(word(to, x, 0), word(to, x, 1));
  } else {
    EACH(i, kWords / 4) {
      reinterpret_cast<uint4*>(to)[i] =
          make_uint4(word(to, x, 4 * i), word(to, x, 4 * i + 1), word(to, x, 4 * i + 2), word(to, x, 4 * i + 3));
    }
  }
}

// Takes the last digit off a number.
__device__ __forceinline__ int take(unsigned& number, unsigned base) {
  const unsigned digit = number % base;
  number /= base;
  return digit;
}

// Returns index % size and leaves index / size, for an index below 2^31. The host works out `magic` and `shift`.
__device__ __forceinline__ int split_off(int& index, int size, int magic, int shift) {
  const int quotient = static_cast<int>((__umulhi(index, magic) + index) >> shift);
  const int remainder = index - quotient * size;
  index = quotient;
  return remainder;
}

// A kernel may be launched before the one before it has ended. It waits here, and lets the next one do the same.
__device__ __forceinline__ void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
__device__ __forceinline__ void admit_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Reductions. A thread gathers in an accumulator; threads and blocks then merge its Partial in a fixed order.

struct Sum {
  typedef float Partial;
  float total = 0;
  __device__ void add(float x, bool is_real, bool) { total = is_real ? total + x : total; }
  __device__ Partial partial(int) const { return total; }
  __device__ static Partial none() { return 0; }
  __device__ static Partial merge(Partial a, Partial b) { return a + b; }
};

struct Maximum {
  typedef float Partial;
  float best = none();
  __device__ void add(float x, bool is_real, bool) { best = is_real ? fn_maximum(best, x) : best; }
  __device__ Partial partial(int) const { return best; }
  __device__ static Partial none() { return float_of(0xff800000U); }
  __device__ static Partial merge(Partial a, Partial b) { return fn_maximum(a, b); }
};

// Sums are taken around the thread's first value, so that float is enough. They are merged around 0, in double.
struct Moments {
  typedef double2 Partial;
  float origin = 0, sum = 0, squares = 0;
  __device__ void add(float x, bool is_real, bool is_first) {
    if (is_first && is_real) origin = x;
    const float distance = is_real ? x - origin : 0;
    sum += distance;
    squares += distance * distance;
  }
  __device__ Partial partial(int count) const {
    const double base = static_cast<double>(origin) * count;
    return make_double2(base + sum, (base + 2.0 * sum) * origin + squares);
  }
  __device__ static Partial none() { return make_double2(0, 0); }
  __device__ static Partial merge(Partial a, Partial b) { return make_double2(a.x + b.x, a.y + b.y); }
  __device__ static float mean(Partial total, int count) { return static_cast<float>(total.x / count); }
  __device__ static float variance(Partial total, int count) {
    const double mean = total.x / count;
    const double variance = total.y / count - mean * mean;
    return variance < 0 ? 0.F : static_cast<float>(variance);
  }
};

// Merges one column of a table of partial results.
template <typename Kind>
__device__ __forceinline__ typename Kind::Partial merge_column(const typename Kind::Partial* table, int column,
                                                               int columns, int first_row, int row_step, int rows) {
  typename Kind::Partial total = Kind::none();
#pragma unroll 8
  for (int row = first_row; row < rows; row += row_step) total = Kind::merge(total, table[row * columns + column]);
  return total;
}
