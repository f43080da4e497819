#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "backends/backend.h"
#include "backends/cuda/handles.h"

namespace cortado::cuda {

// Takes each run's inputs to the device and its outputs back, through pinned memory, without making the host wait.
// Large inputs travel on a second stream into the staging region while the run before is still computing.
class Transfers {
 public:
  explicit Transfers(cudaStream_t stream);

  // Enqueues the uploads, then whatever `enqueue_work` does, then the downloads.
  std::unique_ptr<Run> start(std::span<const Upload> uploads, std::byte* staging,
                             const std::function<void()>& enqueue_work, std::span<const Download> downloads);

  struct PinnedBuffer;

 private:
  std::shared_ptr<PinnedBuffer> free_buffer(size_t bytes);

  cudaStream_t stream_;
  Stream upload_stream_;
  Event staging_filled_, staging_emptied_;
  std::deque<std::shared_ptr<PinnedBuffer>> buffers_;  // the least recently sent first
};

}  // namespace cortado::cuda
