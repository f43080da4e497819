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
  const size_t thread = blockIdx.x * kThreads + threadIdx.x;
  const size_t vectors = copy.bytes / sizeof(uint4);
  // The tail is loaded first, so that a read across the bus is waited for only once.
  const size_t tail = vectors * sizeof(uint4) + thread;
  const std::byte last = tail < copy.bytes ? copy.from[tail] : std::byte{};
  for (size_t i = thread; i < vectors; i += gridDim.x * kThreads) {
    reinterpret_cast<uint4*>(copy.to)[i] = reinterpret_cast<const uint4*>(copy.from)[i];
  }
  if (tail < copy.bytes) copy.to[tail] = last;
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
