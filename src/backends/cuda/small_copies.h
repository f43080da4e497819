#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <span>

namespace cortado::cuda {

// Both addresses are multiples of 16.
struct SmallCopy {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  size_t bytes = 0;
};

// Copies within the device, or to and from pinned host memory, many in one kernel. Handing a few bytes to the copy
// engine and back would stall the stream for longer than a small net's layer takes.
void enqueue_copies(std::span<const SmallCopy> copies, cudaStream_t stream);

}  // namespace cortado::cuda
