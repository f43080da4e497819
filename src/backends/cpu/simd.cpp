#include "backends/cpu/simd.h"

#include <dnnl.h>

namespace cortado::cpu {

InstructionSet instruction_set() {
#ifdef __x86_64__
  // A wider set has all the bits of the narrower ones.
  static const unsigned bits = dnnl_get_effective_cpu_isa();
  const auto has = [](unsigned set) { return (bits & set) == set; };
  if (has(dnnl_cpu_isa_avx512_core)) return InstructionSet::kAvx512;
  return has(dnnl_cpu_isa_avx2) ? InstructionSet::kAvx2 : InstructionSet::kBaseline;
#else
  // oneDNN uses the same bits for the sets of other processors.
  return InstructionSet::kBaseline;
#endif
}

const char* name_of(InstructionSet set) {
  return set == InstructionSet::kAvx512 ? "AVX-512" : set == InstructionSet::kAvx2 ? "AVX2" : "baseline";
}

}  // namespace cortado::cpu
