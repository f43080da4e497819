#include <algorithm>

#include "backends/cuda/operands.h"
#include "backends/cuda/small_copies.h"

namespace cortado::cuda {
namespace {

constexpr size_t kCopiesPerLaunch = 16;
constexpr unsigned kThreads = 256;
constexpr size_t kMostBlocks = 1024;

struct Copies {
  SmallCopy each[kCopiesPerLaunch];
};

__global__ void copy_kernel(Copies copies) {
  const SmallCopy copy = copies.each[blockIdx.y];
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i * sizeof(uint4) < copy.bytes; i += gridDim.x * kThreads) {
    reinterpret_cast<uint4*>(copy.to)[i] = reinterpret_cast<const uint4*>(copy.from)[i];
  }
}

}  // namespace

void enqueue_copies(std::span<const SmallCopy> copies, cudaStream_t stream) {
  for (size_t first = 0; first < copies.size(); first += kCopiesPerLaunch) {
    const auto count = static_cast<unsigned>(std::min(kCopiesPerLaunch, copies.size() - first));
    Copies batch;
    size_t most_bytes = 0;
    for (unsigned i = 0; i < count; ++i) {
      batch.each[i] = copies[first + i];
      most_bytes = std::max(most_bytes, batch.each[i].bytes);
    }
    const auto blocks = static_cast<unsigned>(std::min(most_bytes / (kThreads * sizeof(uint4)) + 1, kMostBlocks));
    copy_kernel<<<dim3(blocks, count), kThreads, 0, stream>>>(batch);
    CORTADO_CUDA_CHECK(cudaGetLastError());
  }
}

}  // namespace cortado::cuda
