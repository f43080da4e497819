#include "backends/cuda/transfers.h"

#include <algorithm>
#include <cstring>

#include "backends/cuda/operands.h"
#include "backends/cuda/small_copies.h"
#include "base/large_copy.h"

namespace cortado::cuda {

// The pinned memory of one run.
struct Transfers::PinnedBuffer {
  Handle<std::byte*, cudaFreeHost> memory;
  size_t capacity = 0;
  Event arrived = make_event();
};

namespace {

// How far the host may get ahead of the device.
constexpr size_t kMostRunsQueued = 4;

size_t padded(size_t bytes) { return aligned(static_cast<int64_t>(bytes)); }

class CudaRun final : public Run {
 public:
  struct Delivery {
    const std::byte* pinned;
    std::span<std::byte> host;
  };
  CudaRun(std::shared_ptr<Transfers::PinnedBuffer> buffer, std::vector<Delivery> deliveries)
      : buffer_(std::move(buffer)), deliveries_(std::move(deliveries)) {}

  bool done() override { return !buffer_ || cudaEventQuery(buffer_->arrived.get()) != cudaErrorNotReady; }
  void wait() override {
    if (!buffer_) return;
    check(cudaEventSynchronize(buffer_->arrived.get()), "a step");
    for (const Delivery& each : deliveries_) std::memcpy(each.host.data(), each.pinned, each.host.size());
    buffer_.reset();
  }

 private:
  std::shared_ptr<Transfers::PinnedBuffer> buffer_;
  std::vector<Delivery> deliveries_;
};

}  // namespace

Transfers::Transfers(cudaStream_t stream)
    : stream_(stream), upload_stream_(make_stream()), staging_filled_(make_event()), staging_emptied_(make_event()) {}

std::shared_ptr<Transfers::PinnedBuffer> Transfers::free_buffer(size_t bytes) {
  // Runs end in order, so all before the last few have ended once this one has.
  const auto ended = buffers_.end() - static_cast<int64_t>(std::min(buffers_.size(), kMostRunsQueued - 1));
  if (ended != buffers_.begin()) check(cudaEventSynchronize((*std::prev(ended))->arrived.get()), "a step");
  const auto unread = std::find_if(buffers_.begin(), ended, [](const auto& each) { return each.use_count() == 1; });
  std::shared_ptr<PinnedBuffer> buffer = unread != ended ? *unread : std::make_shared<PinnedBuffer>();
  if (unread != ended) buffers_.erase(unread);
  buffers_.push_back(buffer);

  if (bytes > buffer->capacity) {
    // Pinning is slow, so there is room for batches that grow.
    const size_t capacity = std::max({bytes, 2 * buffer->capacity, size_t{64} << 10});
    void* memory = nullptr;
    CORTADO_CUDA_CHECK(cudaHostAlloc(&memory, capacity, cudaHostAllocMapped));
    buffer->memory.reset(static_cast<std::byte*>(memory));
    buffer->capacity = capacity;
  }
  return buffer;
}

std::unique_ptr<Run> Transfers::start(std::span<const Upload> uploads, std::byte* staging,
                                      const std::function<void()>& enqueue_work, std::span<const Download> downloads) {
  size_t bytes = 0;
  for (const Upload& upload : uploads) bytes += padded(upload.host.size());
  for (const Download& download : downloads) bytes += padded(download.host.size());
  std::shared_ptr<PinnedBuffer> buffer = free_buffer(bytes);
  std::byte* pinned = buffer->memory.get();

  std::vector<SmallCopy> copies;
  std::byte* staged = staging;
  for (const Upload& upload : uploads) {
    const size_t size = upload.host.size();
    copy_large(pinned, upload.host.data(), size);
    copies.push_back({upload.device, pinned, size});
    if (static_cast<int64_t>(size) >= kStagedInputBytes) {
      CORTADO_CUDA_CHECK(cudaStreamWaitEvent(upload_stream_.get(), staging_emptied_.get()));
      CORTADO_CUDA_CHECK(cudaMemcpyAsync(staged, pinned, size, cudaMemcpyHostToDevice, upload_stream_.get()));
      copies.back().from = staged;
      staged += padded(size);
    }
    pinned += padded(size);
  }
  if (staged != staging) {
    CORTADO_CUDA_CHECK(cudaEventRecord(staging_filled_.get(), upload_stream_.get()));
    CORTADO_CUDA_CHECK(cudaStreamWaitEvent(stream_, staging_filled_.get()));
  }
  enqueue_copies(copies, stream_);
  if (staged != staging) CORTADO_CUDA_CHECK(cudaEventRecord(staging_emptied_.get(), stream_));

  enqueue_work();

  copies.clear();
  std::vector<CudaRun::Delivery> deliveries;
  for (const Download& download : downloads) {
    copies.push_back({pinned, download.device, download.host.size()});
    deliveries.push_back({pinned, download.host});
    pinned += padded(download.host.size());
  }
  enqueue_copies(copies, stream_);
  CORTADO_CUDA_CHECK(cudaEventRecord(buffer->arrived.get(), stream_));
  return std::make_unique<CudaRun>(std::move(buffer), std::move(deliveries));
}

}  // namespace cortado::cuda
