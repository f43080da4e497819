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

// Which lane of two vectors goes to this one of the first result, or of the second. The two lowest bits of a lane's
// number turn by one, which takes one instruction where a swap would take two. A higher bit swaps places with the
// vector's.
constexpr int shuffled_lane(int lane, int second, int bit, int lanes) {
  if (bit < 4) return lane / 4 * 4 + second * 2 + lane / 2 % 2 + lane % 2 * lanes;
  return (lane & ~bit) + second * bit + ((lane & bit) != 0 ? lanes : 0);
}

template <int kBit, typename Vector, int... kLane>
void shuffle_rows(Vector (&rows)[sizeof...(kLane)], std::integer_sequence<int, kLane...>) {
  constexpr int kLanes = sizeof...(kLane);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) {
    if ((i & kBit) != 0) continue;
    const Vector a = rows[i], b = rows[i + kBit];
    rows[i] = __builtin_shufflevector(a, b, shuffled_lane(kLane, 0, kBit, kLanes)...);
    rows[i + kBit] = __builtin_shufflevector(a, b, shuffled_lane(kLane, 1, kBit, kLanes)...);
  }
}

template <typename Vector, int kLanes, int kBit = kLanes / 2>
void transpose_square(Vector (&rows)[kLanes]) {
  shuffle_rows<kBit>(rows, std::make_integer_sequence<int, kLanes>());
  if constexpr (kBit > 1) transpose_square<Vector, kLanes, kBit / 2>(rows);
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
