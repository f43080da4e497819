#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/dtype.h"
#include "kernels/pointwise.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

// A GPU keeps an array in registers only if the loops over it are unrolled. A host compiler vectorises a loop over
// lanes only if it is left rolled.
#if defined(__CUDA_ARCH__)
#define CORTADO_UNROLL _Pragma("unroll")
#define CORTADO_LANES _Pragma("unroll")
#elif defined(__CUDACC__)
#define CORTADO_UNROLL
#define CORTADO_LANES
#else
#define CORTADO_UNROLL
#define CORTADO_LANES _Pragma("GCC unroll 1")
#endif

// The storage types, and short vectors of them, for host and device.
namespace cortado::kernels {

struct Bf16 {
  uint16_t bits;
};
struct F16 {
  uint16_t bits;
};

template <typename To, typename From>
CORTADO_HOST_DEVICE To bits_as(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <typename T>
CORTADO_HOST_DEVICE T least(T a, T b) {
  return b < a ? b : a;
}
template <typename T>
CORTADO_HOST_DEVICE T greatest(T a, T b) {
  return a < b ? b : a;
}
CORTADO_HOST_DEVICE constexpr int divide_up(int a, int b) { return a / b + (a % b > 0 ? 1 : 0); }

CORTADO_HOST_DEVICE float widen(float x) { return x; }
CORTADO_HOST_DEVICE float widen(int32_t x) { return static_cast<float>(x); }
CORTADO_HOST_DEVICE float widen(uint8_t x) { return x; }
CORTADO_HOST_DEVICE float widen(Bf16 x) { return from_bf16(x.bits); }
CORTADO_HOST_DEVICE float widen(F16 x) { return from_f16(x.bits); }

// Floats round to nearest, ties to even. Integers are cut, and saturate.
template <typename T>
CORTADO_HOST_DEVICE T narrow(float x) {
  if constexpr (std::is_same_v<T, float>) {
    return x;
  } else if constexpr (std::is_same_v<T, uint8_t>) {
    return static_cast<T>(static_cast<int32_t>(least(greatest(0.F, x), 255.F)));
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return static_cast<T>(least(greatest(-0x1p31F, x), 0x1.fffffep30F));
  } else if constexpr (std::is_same_v<T, Bf16>) {
    return {to_bf16(x)};
  } else {
    return {to_f16(x)};
  }
}

// Calls visit(T{}) with the element type of a floating-point DType.
template <typename Visit>
auto with_float_type(DType type, Visit visit) {
  return type == DType::kBF16 ? visit(Bf16{}) : type == DType::kF16 ? visit(F16{}) : visit(float{});
}

// One element of a type that is known only at run time, for kernels whose speed matters little.
CORTADO_HOST_DEVICE float load_any(const void* data, DType type, int index) {
  switch (type) {
    case DType::kBF16:
      return widen(static_cast<const Bf16*>(data)[index]);
    case DType::kF16:
      return widen(static_cast<const F16*>(data)[index]);
    case DType::kI32:
      return widen(static_cast<const int32_t*>(data)[index]);
    case DType::kU8:
      return widen(static_cast<const uint8_t*>(data)[index]);
    default:
      return static_cast<const float*>(data)[index];
  }
}
CORTADO_HOST_DEVICE void store_any(void* data, DType type, int index, float x) {
  switch (type) {
    case DType::kBF16:
      static_cast<Bf16*>(data)[index] = narrow<Bf16>(x);
      break;
    case DType::kF16:
      static_cast<F16*>(data)[index] = narrow<F16>(x);
      break;
    case DType::kI32:
      static_cast<int32_t*>(data)[index] = narrow<int32_t>(x);
      break;
    case DType::kU8:
      static_cast<uint8_t*>(data)[index] = narrow<uint8_t>(x);
      break;
    default:
      static_cast<float*>(data)[index] = x;
  }
}

// V neighbouring elements. A GPU moves them with one instruction, and needs them aligned to their size.
template <typename T, int V>
struct Pack {
  T lanes[V];
  CORTADO_HOST_DEVICE T& operator[](int i) { return lanes[i]; }
  CORTADO_HOST_DEVICE const T& operator[](int i) const { return lanes[i]; }
};
template <int V>
using Floats = Pack<float, V>;

// Narrow elements stay in pairs, so that a GPU holds two in a register and works on both at once.
template <typename T, int V>
constexpr bool kPaired = sizeof(T) == 2 && V % 2 == 0;
template <typename T, int V>
using Stored = std::conditional_t<kPaired<T, V>, Pack<uint32_t, (V + 1) / 2>, Pack<T, V>>;

#ifdef __CUDACC__
template <size_t kBytes>
using Word = std::conditional_t<
    kBytes == 16, uint4,
    std::conditional_t<kBytes == 8, uint2,
                       std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 2, uint16_t, uint8_t>>>>;
#endif

// For memory that the kernel does not write.
template <typename Bits>
CORTADO_HOST_DEVICE Bits load_bits(const void* from) {
#ifdef __CUDA_ARCH__
  return bits_as<Bits>(__ldg(static_cast<const Word<sizeof(Bits)>*>(from)));
#else
  Bits bits;
  memcpy(&bits, from, sizeof(Bits));
  return bits;
#endif
}
template <typename Bits>
CORTADO_HOST_DEVICE void store_bits(void* to, const Bits& bits) {
#ifdef __CUDA_ARCH__
  *static_cast<Word<sizeof(Bits)>*>(to) = bits_as<Word<sizeof(Bits)>>(bits);
#else
  memcpy(to, &bits, sizeof(Bits));
#endif
}

template <typename T, int V>
CORTADO_HOST_DEVICE Floats<V> unpack(const Stored<T, V>& stored) {
  Floats<V> result;
  if constexpr (kPaired<T, V>) {
    CORTADO_UNROLL
    for (int i = 0; i < V; i += 2) {
      const uint32_t pair = stored[i / 2];
      result[i] = widen(T{static_cast<uint16_t>(pair)});
      result[i + 1] =
          std::is_same_v<T, Bf16> ? float_of(pair & 0xffff0000U) : widen(T{static_cast<uint16_t>(pair >> 16)});
    }
  } else {
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) result[i] = widen(stored[i]);
  }
  return result;
}

template <typename T>
CORTADO_HOST_DEVICE uint32_t narrow_pair(float low, float high) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Bf16>) {
    return bits_as<uint32_t>(__floats2bfloat162_rn(low, high));
  } else {
    return bits_as<uint32_t>(__floats2half2_rn(low, high));
  }
#else
  return narrow<T>(low).bits | uint32_t{narrow<T>(high).bits} << 16;
#endif
}

template <typename T, int V>
CORTADO_HOST_DEVICE Stored<T, V> pack(const Floats<V>& x) {
  Stored<T, V> stored;
  if constexpr (kPaired<T, V>) {
    CORTADO_UNROLL
    for (int i = 0; i < V; i += 2) stored[i / 2] = narrow_pair<T>(x[i], x[i + 1]);
  } else {
    CORTADO_UNROLL
    for (int i = 0; i < V; ++i) stored[i] = narrow<T>(x[i]);
  }
  return stored;
}

template <int V>
CORTADO_HOST_DEVICE Floats<V> splat(float x) {
  Floats<V> result;
  CORTADO_UNROLL
  for (int i = 0; i < V; ++i) result[i] = x;
  return result;
}

template <typename T, int V>
CORTADO_HOST_DEVICE Stored<T, V> splat_stored(float x) {
  if constexpr (kPaired<T, V>) {
    // Spelt out for the two numbers that pad windows, since a GPU compiler does not fold the conversion.
    constexpr uint32_t kMinusInfinities = std::is_same_v<T, Bf16> ? 0xff80ff80U : 0xfc00fc00U;
    const uint32_t pair = x == 0 ? 0 : x == -INFINITY ? kMinusInfinities : narrow_pair<T>(x, x);
    Stored<T, V> stored;
    CORTADO_UNROLL
    for (int i = 0; i < V / 2; ++i) stored[i] = pair;
    return stored;
  } else {
    return pack<T, V>(splat<V>(x));
  }
}

}  // namespace cortado::kernels
