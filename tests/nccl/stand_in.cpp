#include "nccl/stand_in.h"

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <vector>

namespace {

struct Call {
  bool is_sum;
  const void* in;
  void* out;
  size_t count;
};

struct World {
  std::vector<std::deque<Call>> pending;  // by rank
  int64_t sums_to_break = -1;
  bool is_stuck = false, is_silent = false, refuses = false;
  ncclResult_t error = ncclSuccess;
};

std::mutex mutex;
std::condition_variable changed;
World world;
thread_local int own_rank = 0;

void finish(const std::vector<Call>& calls) {
  const size_t count = calls[0].count;
  std::vector<float> sums(calls[0].is_sum ? count : 0);
  std::vector<char> joined;
  for (const Call& call : calls) {
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += static_cast<const float*>(call.in)[i];
    if (!call.is_sum) std::copy_n(static_cast<const char*>(call.in), count, std::back_inserter(joined));
  }
  for (const Call& call : calls) {
    std::ranges::copy(sums, static_cast<float*>(call.out));
    std::ranges::copy(joined, static_cast<char*>(call.out));
  }
}

ncclResult_t post(const Call& call) {
  const std::scoped_lock lock(mutex);
  world.pending[own_rank].push_back(call);
  if (world.is_stuck || std::ranges::any_of(world.pending, [](const auto& calls) { return calls.empty(); })) {
    return ncclSuccess;
  }
  std::vector<Call> calls(world.pending.size());
  std::ranges::transform(world.pending, calls.begin(), [](const auto& queue) { return queue.front(); });
  const auto differs = [&](const Call& other) {
    return other.is_sum != calls[0].is_sum || other.count != calls[0].count;
  };
  const bool is_out_of_order = std::ranges::any_of(calls, differs);
  if (is_out_of_order || (calls[0].is_sum && world.sums_to_break-- == 0)) {
    world.is_stuck = true;
    world.error = is_out_of_order ? ncclInvalidUsage : world.is_silent ? ncclSuccess : ncclRemoteError;
    return ncclSuccess;
  }
  finish(calls);
  for (auto& queue : world.pending) queue.pop_front();
  changed.notify_all();
  return ncclSuccess;
}

}  // namespace

namespace cortado::nccl_stand_in {

void break_link_at_sum(int64_t sum, bool silent) {
  world.sums_to_break = sum;
  world.is_silent = silent;
}
void refuse_to_join() { world.refuses = true; }
void reset() { world = {}; }

}  // namespace cortado::nccl_stand_in

// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter,cppcoreguidelines-no-malloc): NVIDIA's names
struct ncclComm {
  int rank;
};
struct CUevent_st {
  int rank;
};

ncclResult_t ncclGetUniqueId(ncclUniqueId*) { return ncclSuccess; }
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId, int rank) {
  const std::scoped_lock lock(mutex);
  if (world.refuses) return ncclSystemError;
  world.pending.resize(nranks);
  own_rank = rank;
  *comm = new ncclComm{rank};
  return ncclSuccess;
}
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const std::scoped_lock lock(mutex);
  for (const Call& call : world.pending[comm->rank]) {
    if (call.is_sum) std::fill_n(static_cast<float*>(call.out), call.count, 0.0F);
  }
  world.pending[comm->rank].clear();
  changed.notify_all();
  return ncclCommDestroy(comm);
}
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* asyncError) {
  const std::scoped_lock lock(mutex);
  *asyncError = world.error;
  return ncclSuccess;
}
ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t, ncclRedOp_t, ncclComm_t,
                           cudaStream_t) {
  return post({true, sendbuff, recvbuff, count});
}
ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t, ncclComm_t,
                           cudaStream_t) {
  return post({false, sendbuff, recvbuff, sendcount});
}
const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "the calls of the ranks differ" : "the stand-in was told to fail";
}
const char* ncclGetLastError(ncclComm_t) { return ""; }

cudaError_t cudaStreamSynchronize(cudaStream_t) {
  std::unique_lock lock(mutex);
  changed.wait(lock, [] { return world.pending[own_rank].empty(); });
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind, cudaStream_t stream) {
  cudaStreamSynchronize(stream);
  std::memcpy(dst, src, count);
  return cudaSuccess;
}
cudaError_t cudaMalloc(void** devPtr, size_t size) {
  *devPtr = std::calloc(size, 1);
  return cudaSuccess;
}
cudaError_t cudaFree(void* devPtr) {
  std::free(devPtr);
  return cudaSuccess;
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st{own_rank};
  return cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::scoped_lock lock(mutex);
  return world.pending[event->rank].empty() ? cudaSuccess : cudaErrorNotReady;
}
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, unsigned) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp*, int) { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return ""; }
// NOLINTEND(readability-identifier-naming,readability-named-parameter,cppcoreguidelines-no-malloc)
