#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "base/threads.h"
#include "cortado/error.h"
#include "ranks/transport.h"

namespace cortado {
namespace {

constexpr std::chrono::milliseconds kWatchInterval{100};
// Generous, since a sum also waits for a rank whose data is slow to come.
constexpr double kUsualTimeLimitSeconds = 1800;

double time_limit_seconds() {
  const char* text = std::getenv("CORTADO_NCCL_TIMEOUT");
  if (text == nullptr || *text == '\0') return kUsualTimeLimitSeconds;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end == '\0' && seconds > 0) return seconds;
  throw UserError("CORTADO_NCCL_TIMEOUT cannot be '{}'", text).hint("give a positive number of seconds");
}

void check(cudaError_t result) {
  if (result != cudaSuccess) throw UserError("the GPU cannot be used: {}", cudaGetErrorString(result));
}

UserError explain(ncclResult_t result) {
  return UserError("NCCL failed: {}. {}", ncclGetErrorString(result), ncclGetLastError(nullptr))
      .hint("NCCL_DEBUG=WARN in the environment shows more; a container needs shared memory, as from --shm-size=1g");
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw explain(result);
}

class Nccl final : public Transport {
 public:
  Nccl(const std::string& ticket, int rank, int size, int gpu) : rank_(rank), size_(size), gpu_(gpu) {
    ncclUniqueId id{};
    if (ticket.size() != sizeof id) throw UserError("the ranks' uid is not one that NCCL has made");
    std::memcpy(&id, ticket.data(), sizeof id);
    check(cudaSetDevice(gpu_));
    check(ncclCommInitRank(&communicator_, size_, id, rank_));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check(cudaEventCreateWithFlags(&last_sum_ended_, cudaEventDisableTiming));
    watcher_ = start_worker_thread([this] { watch(); });
  }

  ~Nccl() override {
    {
      const std::scoped_lock lock(mutex_);
      is_closing_ = true;
    }
    closing_.notify_one();
    watcher_.join();
    if (!broken_link_) ncclCommDestroy(communicator_);
    cudaEventDestroy(last_sum_ended_);
    cudaStreamDestroy(stream_);
    cudaFree(slots_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  std::vector<std::string> all_gather(const std::string& own) override {
    const uint64_t own_length = own.size();
    std::vector<uint64_t> lengths(size_);
    gather_slots(&own_length, sizeof own_length, lengths.data());

    const size_t longest = *std::max_element(lengths.begin(), lengths.end());
    std::string padded = own, joined(longest * size_, '\0');
    padded.resize(longest);
    if (longest > 0) gather_slots(padded.data(), longest, joined.data());
    std::vector<std::string> all(size_);
    for (int rank = 0; rank < size_; ++rank) all[rank] = joined.substr(rank * longest, lengths[rank]);
    return all;
  }

  void sum(const float* in, float* out, int64_t count, void* stream) override {
    auto* const on = static_cast<cudaStream_t>(stream);
    enqueue([&] {
      check(ncclAllReduce(in, out, count, ncclFloat, ncclSum, communicator_, on));
      check(cudaEventRecord(last_sum_ended_, on));
      last_sum_began_ = Clock::now();
    });
  }

  std::optional<UserError> broken_link() const override {
    const std::scoped_lock lock(mutex_);
    return broken_link_;
  }

 private:
  template <typename Call>
  void enqueue(const Call& call) {
    const std::scoped_lock lock(mutex_);
    if (broken_link_) throw UserError(*broken_link_);
    try {
      call();
    } catch (const UserError& error) {
      give_up(error);
      throw;
    }
  }

  // NCCL tells of a network's failure only when asked, and its kernels wait for the other ranks until they are aborted.
  void watch() {
    cudaSetDevice(gpu_);
    std::unique_lock lock(mutex_);
    while (!closing_.wait_for(lock, kWatchInterval, [this] { return is_closing_ || broken_link_.has_value(); })) {
      ncclResult_t state = ncclSuccess;
      if (ncclCommGetAsyncError(communicator_, &state) == ncclSuccess && state != ncclSuccess &&
          state != ncclInProgress) {
        give_up(explain(state));
      } else if (seconds_since(last_sum_began_) > time_limit_ && cudaEventQuery(last_sum_ended_) == cudaErrorNotReady) {
        give_up(UserError("a sum has not ended within {} s", time_limit_)
                    .hint("if another rank may take that long, raise CORTADO_NCCL_TIMEOUT"));
      }
    }
  }

  // The mutex must be held.
  void give_up(const UserError& cause) {
    broken_link_ = cause.within("the ranks have lost their connection");
    ncclCommAbort(communicator_);
  }

  // From the host to the host, through the GPUs.
  void gather_slots(const void* own, size_t bytes, void* all) {
    check(cudaSetDevice(gpu_));
    if (bytes > slot_capacity_) {
      check(cudaFree(std::exchange(slots_, nullptr)));
      check(cudaMalloc(&slots_, bytes * size_));
      slot_capacity_ = bytes;
    }
    char* own_slot = static_cast<char*>(slots_) + rank_ * bytes;
    check(cudaMemcpyAsync(own_slot, own, bytes, cudaMemcpyHostToDevice, stream_));
    enqueue([&] { check(ncclAllGather(own_slot, slots_, bytes, ncclChar, communicator_, stream_)); });
    check(cudaMemcpyAsync(all, slots_, bytes * size_, cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
    if (const std::optional<UserError> error = broken_link()) throw UserError(*error);
  }

  int rank_, size_, gpu_;
  double time_limit_ = time_limit_seconds();
  cudaStream_t stream_ = nullptr;
  void* slots_ = nullptr;
  size_t slot_capacity_ = 0;
  std::thread watcher_;

  mutable std::mutex mutex_;  // guards all below
  std::condition_variable closing_;
  bool is_closing_ = false;
  std::optional<UserError> broken_link_;
  ncclComm_t communicator_ = nullptr;  // gone once the link is broken
  cudaEvent_t last_sum_ended_ = nullptr;
  Clock::time_point last_sum_began_ = Clock::now();
};

}  // namespace
}  // namespace cortado

void cortado_nccl_make_ticket(std::string* ticket) {
  ncclUniqueId id{};
  cortado::check(ncclGetUniqueId(&id));
  ticket->assign(id.internal, sizeof id);
}

cortado::Transport* cortado_nccl_join(const std::string& ticket, int rank, int size, int gpu) {
  return new cortado::Nccl(ticket, rank, size, gpu);
}

void cortado_nccl_identify_gpu(int gpu, std::string* identity) {
  cudaDeviceProp properties{};
  cortado::check(cudaGetDeviceProperties(&properties, gpu));
  identity->assign(properties.uuid.bytes, sizeof properties.uuid);
}
