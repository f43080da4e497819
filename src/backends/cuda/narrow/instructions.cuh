// Ampere's asynchronous copies, and its products by places in shared memory, which count vectors. This text is compiled
// at run time, after warp_products.cuh and layout.h.
using namespace cortado::cuda::narrow;

constexpr bool kIsFloat = sizeof(Element) == 4;
constexpr int kVector = 16 / sizeof(Element);

extern __shared__ __align__(128) uint4 shared[];

__device__ __forceinline__ unsigned address_of(int place) { return warp::in_shared(shared) + 16 * place; }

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

using warp::rounded;
__device__ __forceinline__ void load_squares(unsigned (&to)[4], int place) {
  warp::load_squares<false>(to, address_of(place));
}
__device__ __forceinline__ void load_turned_squares(unsigned (&to)[4], int place) {
  warp::load_squares<true>(to, address_of(place));
}
__device__ __forceinline__ void load_turned_squares(uint2& to, int place) {
  warp::load_squares<true>(to.x, to.y, address_of(place));
}
__device__ __forceinline__ void multiply_add(float (&sums)[4], const unsigned (&left)[4], uint2 right) {
  warp::multiply_add(sums, left, right.x, right.y);
}
