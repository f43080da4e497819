#include <cuda_runtime.h>

#include <algorithm>

#include "backends/cuda/own_kernels.h"
#include "backends/selection_operands.h"
#include "ir/selection_ops.h"

namespace cortado::cuda {
namespace {

constexpr int kWarp = 32, kMostThreads = 512;

// The team of kernels/selection.h. A block has whole warps.
struct BlockTeam {
  kernels::TeamMemory& memory;
  unsigned long long* best_of_warps;

  template <typename Body>
  __host__ __device__ void each([[maybe_unused]] int count, [[maybe_unused]] Body body) const {
#ifdef __CUDA_ARCH__
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
    __syncthreads();
#endif
  }

  template <typename Key>
  __host__ __device__ uint64_t best([[maybe_unused]] int count, [[maybe_unused]] Key key) const {
    unsigned long long found = 0;
#ifdef __CUDA_ARCH__
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += blockDim.x) found = kernels::greatest<unsigned long long>(found, key(i));
    for (int gap = kWarp / 2; gap > 0; gap /= 2) found = kernels::greatest(found, __shfl_xor_sync(~0U, found, gap));
    if (threadIdx.x % kWarp == 0) best_of_warps[threadIdx.x / kWarp] = found;
    __syncthreads();
    for (unsigned warp = 0; warp < blockDim.x / kWarp; ++warp) found = kernels::greatest(found, best_of_warps[warp]);
#endif
    return found;
  }

  __host__ __device__ int next([[maybe_unused]] int& counter) const {
#ifdef __CUDA_ARCH__
    return atomicAdd(&counter, 1);
#else
    return 0;
#endif
  }
};

template <typename Kernel>
__global__ void __launch_bounds__(kMostThreads) run_teams(const Kernel kernel) {
  __shared__ kernels::TeamMemory memory;
  __shared__ unsigned long long best_of_warps[kMostThreads / kWarp];
  kernel(BlockTeam{memory, best_of_warps}, blockIdx.x);
}

template <typename Kernel>
Launch launch_teams(const Kernel& kernel, const Op& op) {
  const int threads = std::clamp(kernels::next_power_of_two(kernel.length) / 2, kWarp, kMostThreads);
  return {[kernel, threads](cudaStream_t stream) {
            run_teams<<<kernel.rows, threads, 0, stream>>>(kernel);
            CORTADO_CUDA_CHECK(cudaPeekAtLastError());
          },
          op_name(op), selection_workspace_bytes(op)};
}

}  // namespace

Launch prepare(const SelectionOp& /*selection*/, const Operands& operands) {
  return std::visit([&](const auto& kernel) { return launch_teams(kernel, operands.op); },
                    selection_kernel(operands.op, operands.bound, operands.scratch));
}

}  // namespace cortado::cuda
