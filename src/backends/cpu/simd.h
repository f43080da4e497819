#pragma once

#include <cstdint>

// Compiles a plain loop once for each instruction set, and picks among them at run time.
namespace cortado::cpu {

enum class InstructionSet : uint8_t { kBaseline, kAvx2, kAvx512 };

// The widest that oneDNN uses, so ONEDNN_MAX_CPU_ISA limits our loops too.
InstructionSet instruction_set();
const char* name_of(InstructionSet set);

#define CORTADO_TARGET_AVX2 gnu::target("avx2,fma,bmi2")
#define CORTADO_TARGET_AVX512 gnu::target("avx2,fma,bmi2,avx512f,avx512vl,avx512bw,avx512dq")

// Like `omp simd`, but the loop may be unrolled too.
#ifdef __clang__
#define CORTADO_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define CORTADO_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

template <auto kFunction>
struct Vectorised;

// Flattening pulls all that the function calls into the wrapper, to get the wrapper's instruction set.
template <typename... Arguments, void (*kFunction)(Arguments...)>
struct Vectorised<kFunction> {
  [[gnu::flatten]] static void baseline(Arguments... arguments) { kFunction(arguments...); }
#ifdef __x86_64__
  [[gnu::flatten, CORTADO_TARGET_AVX2]] static void avx2(Arguments... arguments) { kFunction(arguments...); }
  [[gnu::flatten, CORTADO_TARGET_AVX512]] static void avx512(Arguments... arguments) { kFunction(arguments...); }
#endif
};

template <auto kFunction>
auto vectorised() {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::kAvx512) return &Vectorised<kFunction>::avx512;
  if (instruction_set() == InstructionSet::kAvx2) return &Vectorised<kFunction>::avx2;
#endif
  return &Vectorised<kFunction>::baseline;
}

}  // namespace cortado::cpu
