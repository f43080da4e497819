#pragma once

#include <cstring>
#include <utility>

#include "backends/cpu/simd.h"

// Explicit vectors, for kernels that keep their sums in registers. Vectors go by reference, since the way to pass them
// by value differs between instruction sets.
namespace cortado::cpu {

template <int kLanes>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): g++ drops the attribute from an alias.
  typedef float Type __attribute__((vector_size(kLanes * sizeof(float))));
};

template <typename Vector>
void load_vector(Vector& to, const float* from) {
  std::memcpy(&to, from, sizeof(Vector));
}

template <typename Vector>
void store_vector(float* to, const Vector& from) {
  std::memcpy(to, &from, sizeof(Vector));
}

template <typename Vector, int... kLane>
void interleave(const Vector& a, const Vector& b, Vector& low, Vector& high, std::integer_sequence<int, kLane...>) {
  constexpr int kLanes = sizeof...(kLane);
  low = __builtin_shufflevector(a, b, (kLane / 2 + kLane % 2 * kLanes)...);
  high = __builtin_shufflevector(a, b, (kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
}

// Each perfect shuffle rotates the bits of an element's index by one.
template <typename Vector, int kLanes>
void transpose_square(Vector (&rows)[kLanes]) {
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    Vector mixed[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes / 2; ++i) {
      interleave(rows[i], rows[i + kLanes / 2], mixed[2 * i], mixed[2 * i + 1],
                 std::make_integer_sequence<int, kLanes>());
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

// The floats in a register of the instruction set in use.
inline int vector_lanes() {
  return instruction_set() == InstructionSet::kAvx512 ? 16 : instruction_set() == InstructionSet::kAvx2 ? 8 : 4;
}

// Kernel<vector_lanes()>::run, compiled for that instruction set. Unless this is static, g++ lets the linker merge its
// instances for two files' own templates of one name.
template <template <int> typename Kernel>
static auto for_vector_lanes() {
#ifdef __x86_64__
  if (vector_lanes() == 16) return &Vectorised<&Kernel<16>::run>::avx512;
  if (vector_lanes() == 8) return &Vectorised<&Kernel<8>::run>::avx2;
#endif
  return &Vectorised<&Kernel<4>::run>::baseline;
}

}  // namespace cortado::cpu
