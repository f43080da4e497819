// Ampere's asynchronous copies and products. This text is compiled at run time, after layout.h. Places in shared memory
// count vectors. The host defines Element, and INSTRUCTION as the shape and the types of a product.
using namespace cortado::cuda::narrow;

constexpr bool kIsFloat = sizeof(Element) == 4;
constexpr int kVector = 16 / sizeof(Element);

extern __shared__ __align__(128) uint4 shared[];

__device__ __forceinline__ unsigned address_of(int place) {
  return static_cast<unsigned>(__cvta_generic_to_shared(shared)) + 16 * place;
}

// What does not exist arrives as zeros. The rest of the cache line is soon wanted by another chunk or band.
__device__ __forceinline__ void copy_vector(int to, const void* from, bool exists = true) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(address_of(to)), "l"(from),
               "r"(exists ? 16 : 0));
}
__device__ __forceinline__ void end_copies() { asm volatile("cp.async.commit_group;"); }
template <int kLaterBatches>
__device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kLaterBatches) : "memory");
}

// Each lane names one vector, and eight vectors make a square.
__device__ __forceinline__ void load_squares(unsigned (&to)[4], int place) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address_of(place)));
}
__device__ __forceinline__ void load_turned_squares(unsigned (&to)[4], int place) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(address_of(place)));
}
__device__ __forceinline__ void load_turned_squares(uint2& to, int place) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(to.x), "=r"(to.y)
               : "r"(address_of(place)));
}

// The tensor cores would cut a float's last bits off.
__device__ __forceinline__ unsigned rounded(unsigned bits) {
  if constexpr (kIsFloat) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(float_of(bits)));
  return bits;
}

// sums [16, 8] += left [16, two vectors] * right [two vectors, 8]
__device__ __forceinline__ void multiply_add(float (&sums)[4], const unsigned (&left)[4], uint2 right) {
  asm("mma.sync.aligned." INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right.x), "r"(right.y));
}
