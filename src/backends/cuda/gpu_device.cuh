#pragma once

#include <cuda_runtime.h>

#include "backends/cuda/operands.h"
#include "kernels/grid.h"

// Before Volta there is no __grid_constant__, and a kernel's argument is merely copied.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
#define CORTADO_GRID_CONSTANT __grid_constant__
#else
#define CORTADO_GRID_CONSTANT
#endif

namespace cortado::cuda {

constexpr int kCellsPerBlock = 128;
// Asking for few blocks on a multiprocessor lets the compiler spend registers on issuing all loads early.
constexpr int kLeastBlocks = 3;

template <typename Kernel>
__global__ void __launch_bounds__(kCellsPerBlock, kLeastBlocks)
    run_cells(const CORTADO_GRID_CONSTANT Kernel kernel, const kernels::CellFinder find_cell, uint32_t count) {
  const uint32_t index = blockIdx.x * kCellsPerBlock + threadIdx.x;
  if (index < count) kernel(find_cell(index));
}

template <typename Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, kLeastBlocks)
    run_blocks(const CORTADO_GRID_CONSTANT Kernel kernel) {
  __shared__ float shared[Kernel::kSharedFloats];
  kernel.share(blockIdx.x, threadIdx.x, shared);
  __syncthreads();
  kernel.finish(blockIdx.x, threadIdx.x, shared);
}

// Runs the kernels of src/kernels, as kernels/grid.h and kernels/depthwise_launch.h describe.
class GpuDevice : public kernels::GpuLanes {
 public:
  using Launch = cuda::Launch;

  explicit GpuDevice(const Operands& operands) : multiprocessors_(operands.multiprocessors) {}

  template <typename Kernel>
  Launch launch(const char* name, const Kernel& kernel) const {
    const kernels::Grid grid = kernel.grid();
    const auto count = static_cast<uint32_t>(grid.count());
    return {[kernel, count, find_cell = kernels::CellFinder(grid)](cudaStream_t stream) {
              run_cells<<<(count + kCellsPerBlock - 1) / kCellsPerBlock, kCellsPerBlock, 0, stream>>>(kernel, find_cell,
                                                                                                      count);
              CORTADO_CUDA_CHECK(cudaPeekAtLastError());
            },
            name};
  }

  template <typename First, typename Second>
  Launch launch_blocks(const char* name, const First& first, const Second& second, int64_t scratch_bytes) const {
    return {[first, second](cudaStream_t stream) {
              run_blocks<<<first.blocks(), First::kThreads, 0, stream>>>(first);
              run_blocks<<<second.blocks(), Second::kThreads, 0, stream>>>(second);
              CORTADO_CUDA_CHECK(cudaPeekAtLastError());
            },
            name, scratch_bytes};
  }

  template <typename Kernel>
  int resident_cells() const {
    return resident(run_cells<Kernel>, kCellsPerBlock) * kCellsPerBlock;
  }
  template <typename Kernel>
  int resident_blocks() const {
    return resident(run_blocks<Kernel>, Kernel::kThreads);
  }

 private:
  template <typename Function>
  int resident(Function function, int threads) const {
    int blocks = 0;
    CORTADO_CUDA_CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, threads, 0));
    return blocks * multiprocessors_;
  }

  int multiprocessors_;
};

}  // namespace cortado::cuda
