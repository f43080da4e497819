#include <algorithm>

#include "backends/cpu/host.h"
#include "backends/cuda/executable.h"
#include "backends/cuda_module.h"
#include "base/byte_size.h"
#include "cortado/error.h"

namespace cortado::cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal) : device_(ordinal), transfers_(device_.stream()) {}
  ~CudaBackend() override { cudaStreamSynchronize(device_.stream()); }

  DeviceInfo info() const override {
    device_.make_current();
    size_t free = 0;
    size_t total = 0;
    CORTADO_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    const cudaDeviceProp& p = device_.properties();
    // An integrated GPU shares the host's memory, and CUDA counts the page cache there as taken.
    if (p.integrated != 0) free = std::min<size_t>(total, cpu::host_memory().free_bytes);
    const int kilohertz = device_.attribute(cudaDevAttrClockRate);
    const Peaks& peaks = device_.peaks();
    const auto triple = [](const int(&sizes)[3]) { return fmt::format("{}, {}, {}", sizes[0], sizes[1], sizes[2]); };
    return {p.name,
            static_cast<int64_t>(total),
            static_cast<int64_t>(free),
            peaks.bytes,
            peaks.fp32_flops,
            peaks.tf32_flops,
            peaks.half_flops,
            {{"Device id", std::to_string(device_.ordinal())},
             {"Major revision number", std::to_string(p.major)},
             {"Minor revision number", std::to_string(p.minor)},
             {"Name", p.name},
             {"Total global memory", std::to_string(p.totalGlobalMem)},
             {"Total shared memory per block", std::to_string(p.sharedMemPerBlock)},
             {"Total registers per block", std::to_string(p.regsPerBlock)},
             {"Warp size", std::to_string(p.warpSize)},
             {"Maximum threads per block", std::to_string(p.maxThreadsPerBlock)},
             {"Maximum dimension of block", triple(p.maxThreadsDim)},
             {"Maximum dimension of grid", triple(p.maxGridSize)},
             {"Clock rate", std::to_string(kilohertz)},
             {"Total constant memory", std::to_string(p.totalConstMem)},
             {"Number of multiprocessors", std::to_string(p.multiProcessorCount)}}};
  }

  std::byte* allocate(int64_t bytes) override {
    device_.make_current();
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw UserError("GPU {} is out of memory: {} more are needed, and {} are free", device_.ordinal(),
                      format_bytes(bytes), format_bytes(info().free_bytes))
          .hint("set --memory_budget below what is free, or end other programs that use the card");
    }
    check(status, "cudaMalloc");
    CORTADO_CUDA_CHECK(cudaMemsetAsync(memory, 0, bytes, device_.stream()));
    synchronize();
    return static_cast<std::byte*>(memory);
  }
  void release(std::byte* memory) override { cudaFree(memory); }

  void upload(std::byte* device, std::span<const std::byte> host) override { copy(device, host.data(), host.size()); }
  void download(const std::byte* device, std::span<std::byte> host) override { copy(host.data(), device, host.size()); }
  void synchronize() override { check(cudaStreamSynchronize(device_.stream()), "a step"); }
  void synchronize_device() override {
    device_.make_current();
    check(cudaDeviceSynchronize(), "another library's work");
  }

  std::unique_ptr<Executable> load(const BoundPlan& bound, bool tune) override {
    device_.make_current();
    return make_executable(device_, transfers_, bound, tune);
  }

  std::string choices() const override { return device_.tuner().choices(); }
  void adopt_choices(const std::string& choices) override { device_.tuner().adopt(choices); }

 private:
  void copy(void* to, const void* from, size_t bytes) {
    device_.make_current();
    CORTADO_CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, device_.stream()));
    synchronize();
  }

  Device device_;
  Transfers transfers_;
};

}  // namespace
}  // namespace cortado::cuda

cortado::Backend* cortado_cuda_make_backend(int device) { return new cortado::cuda::CudaBackend(device); }

int cortado_cuda_count_devices() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}
