#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "cortado/error.h"
#include "ranks/transport.h"

namespace cortado {
namespace {

void check(cudaError_t result) {
  if (result != cudaSuccess) throw UserError("the GPU cannot be used: {}", cudaGetErrorString(result));
}

void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  throw UserError("NCCL failed: {}. {}", ncclGetErrorString(result), ncclGetLastError(nullptr))
      .hint("run again with NCCL_DEBUG=WARN in the environment to see more");
}

class Nccl final : public Transport {
 public:
  Nccl(const std::string& ticket, int rank, int size, int gpu) : rank_(rank), size_(size), gpu_(gpu) {
    ncclUniqueId id{};
    CORTADO_ASSERT(ticket.size() == sizeof id);
    std::memcpy(&id, ticket.data(), sizeof id);
    check(cudaSetDevice(gpu_));
    check(ncclCommInitRank(&communicator_, size_, id, rank_));
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }

  ~Nccl() override {
    ncclCommDestroy(communicator_);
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
    check(ncclAllReduce(in, out, count, ncclFloat, ncclSum, communicator_, static_cast<cudaStream_t>(stream)));
  }

 private:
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
    check(ncclAllGather(own_slot, slots_, bytes, ncclChar, communicator_, stream_));
    check(cudaMemcpyAsync(all, slots_, bytes * size_, cudaMemcpyDeviceToHost, stream_));
    check(cudaStreamSynchronize(stream_));
  }

  int rank_, size_, gpu_;
  ncclComm_t communicator_ = nullptr;
  cudaStream_t stream_ = nullptr;
  void* slots_ = nullptr;
  size_t slot_capacity_ = 0;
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
