// Ampere's products, which one warp makes, and their loads. This text is compiled at run time, after the definitions of
// warp_products_text().
#if __CUDA_ARCH__ >= 800
namespace warp {

__device__ __forceinline__ unsigned in_shared(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// From shared memory. A square is 8 vectors, and lane 8s + r gives the address of vector r of square s.
template <bool kTransposed>
__device__ __forceinline__ void load_squares(unsigned (&to)[4], unsigned address) {
#define LOAD_SQUARES(how)                                                                \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                      \
               : "r"(address))
  if constexpr (kTransposed) LOAD_SQUARES(".trans");
  if constexpr (!kTransposed) LOAD_SQUARES("");
#undef LOAD_SQUARES
}
template <bool kTransposed>
__device__ __forceinline__ void load_squares(unsigned& first, unsigned& second, unsigned address) {
#define LOAD_SQUARES(how)                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x2" how ".shared.b16 {%0, %1}, [%2];" \
               : "=r"(first), "=r"(second)                                       \
               : "r"(address))
  if constexpr (kTransposed) LOAD_SQUARES(".trans");
  if constexpr (!kTransposed) LOAD_SQUARES("");
#undef LOAD_SQUARES
}

// A word of an operand. The tensor cores would cut a float's last bits off.
__device__ __forceinline__ unsigned rounded(unsigned word) {
  if constexpr (sizeof(Element) == 4) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(float_of(word)));
  return word;
}

// sums [16, 8] += left [16, two vectors] * right [two vectors, 8], of which `upper` and `lower` hold one each.
__device__ __forceinline__ void multiply_add(float (&sums)[4], const unsigned (&left)[4], unsigned upper,
                                             unsigned lower) {
  asm volatile("mma.sync.aligned.m16n8k" DEPTH ".row.col." OPERANDS
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(upper), "r"(lower));
}
// The same with one vector, in 16-bit types.
__device__ __forceinline__ void multiply_add(float (&sums)[4], const unsigned (&left)[2], unsigned right) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col." OPERANDS " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(right));
}

}  // namespace warp
#endif
