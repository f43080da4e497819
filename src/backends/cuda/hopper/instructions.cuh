// Hopper's asynchronous copies and products. This text is compiled at run time, after indices.cuh.
// Addresses in shared memory are 32-bit numbers.

typedef unsigned long long Descriptor;

constexpr bool kIsFloat = sizeof(Element) == 4;
// A warpgroup's channels take this many boxes.
constexpr int kBoxChannels = kLineBytes / sizeof(Element), kBoxes = kWarpgroupChannels / kBoxChannels;

__device__ __forceinline__ unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// Swizzles follow the bits of the address, so tiles start where the pattern does.
__device__ __forceinline__ unsigned tile_memory() {
  extern __shared__ char dynamic_memory[];
  return (shared_address(dynamic_memory) + kSwizzleAlignment - 1) / kSwizzleAlignment * kSwizzleAlignment;
}

template <typename T>
__device__ __forceinline__ T& shared_at(unsigned address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// The tensor cores would cut the last bits off.
__device__ __forceinline__ float rounded_to_tf32(float x) {
  asm("{ .reg .b32 t; cvt.rna.tf32.f32 t, %0; mov.b32 %0, t; }" : "+f"(x));
  return x;
}

// The same number in all lanes of a warp, in a way that the compiler can tell.
__device__ __forceinline__ int warp_number() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

struct Barrier {
  unsigned long long state;

  __device__ void set_up(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }
  // Counts as one arrival for the whole warp.
  __device__ void arrive() {
    __syncwarp();
    if (threadIdx.x % 32 != 0) return;
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  // Arrives, and holds the barrier until copies have brought this much.
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }
  __device__ void wait(unsigned phase) {
    unsigned has_passed = 0;
    while (has_passed == 0) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(has_passed)
                   : "r"(shared_address(this)), "r"(phase)
                   : "memory");
    }
  }
};

// A thread's place in a ring of buffers, which one thread fills and some warps use.
template <int kSlots>
struct Turn {
  int slot = 0;
  unsigned phase = 0;

  // A kernel may use only the first slots.
  __device__ void advance(int slots = kSlots) {
    if (++slot == slots) slot = 0, phase ^= 1;
  }
};

template <int kSlots>
struct Ring {
  Barrier filled[kSlots], freed[kSlots];

  __device__ void set_up(int user_warps) { EACH(slot, kSlots) filled[slot].set_up(1), freed[slot].set_up(user_warps); }
  // Waits until the slot is free. Returns the barrier for the copies to report to.
  __device__ Barrier& claim(Turn<kSlots> turn, int bytes) {
    freed[turn.slot].wait(turn.phase ^ 1);
    filled[turn.slot].expect(bytes);
    return filled[turn.slot];
  }
  __device__ void await(Turn<kSlots> turn) { filled[turn.slot].wait(turn.phase); }
  __device__ void release(Turn<kSlots> turn) { freed[turn.slot].arrive(); }
};

// Shows this thread's writes to shared memory to the copies and products.
__device__ __forceinline__ void publish_shared_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The first copy would wait for this, which can come while the kernel before is still running.
__device__ __forceinline__ void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// What lies outside the images arrives as zeros.
__device__ __forceinline__ void copy_box(unsigned to, const TensorMap& map, int channel, Tile corner, Barrier& done) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5, %6}], [%7];"
      :
      : "r"(to), "l"(&map), "r"(channel), "r"(corner.left), "r"(corner.top), "r"(corner.plane), "r"(corner.image),
        "r"(shared_address(&done))
      : "memory");
}

__device__ __forceinline__ void copy_bytes(unsigned to, const void* from, int bytes, Barrier& done) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(to), "l"(from), "r"(bytes), "r"(shared_address(&done))
               : "memory");
}

// What lies outside the images is dropped.
__device__ __forceinline__ void store_box(const TensorMap& map, int channel, Tile corner, unsigned from) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4, %5}], [%6];"
               :
               : "l"(&map), "r"(channel), "r"(corner.left), "r"(corner.top), "r"(corner.plane), "r"(corner.image),
                 "r"(from)
               : "memory");
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}
// Until this thread's boxes have left shared memory.
__device__ __forceinline__ void await_stored_boxes() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Where a byte of a pixel lies, in a box that is swizzled over the bytes of a pixel.
template <int kPixelBytes = kLineBytes>
__device__ __forceinline__ unsigned swizzled(unsigned pixel, unsigned byte) {
  return pixel * kPixelBytes + (byte ^ pixel / (kLineBytes / kPixelBytes) % (kPixelBytes / 16) * 16);
}

// An operand in shared memory, in the terms of the PTX manual's matrix descriptors. `swizzle` is in bytes, or 0.
__device__ __forceinline__ Descriptor describe(unsigned address, int swizzle, int leading_bytes, int stride_bytes) {
  const Descriptor mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
  return (address & 0x3ffffU) / 16 | Descriptor(leading_bytes / 16) << 16 | Descriptor(stride_bytes / 16) << 32 |
         mode << 62;
}
__device__ __forceinline__ Descriptor moved(Descriptor operand, int bytes) { return operand + bytes / 16; }

// Products run in the background, so the compiler must not move a use of the sums across these two.
template <int N>
__device__ __forceinline__ void begin_products(float (&sums)[N]) {
  EACH(i, N) asm volatile("" : "+f"(sums[i])::"memory");
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
__device__ __forceinline__ void finish_earlier_products() {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
}
template <int N>
__device__ __forceinline__ void finish_products(float (&sums)[N]) {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  EACH(i, N) asm volatile("" : "+f"(sums[i])::"memory");
}
