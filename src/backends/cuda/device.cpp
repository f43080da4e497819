#include "backends/cuda/device.h"

#include <algorithm>

#include "backends/card_capability.h"
#include "backends/cuda/disk_cache.h"
#include "backends/cuda/launch_timing.h"
#include "backends/diagnosis/cuda_diagnosis.h"
#include "cortado/error.h"

namespace cortado::cuda {
namespace {

// Raise it when a family's candidates change their numbers, so that stored choices are not misread.
constexpr int kChoicesVersion = 1;

int capability_of(const cudaDeviceProp& properties) { return 10 * properties.major + properties.minor; }

// The new name also keeps the tuner's choices apart from those of the real card.
void imitate(const OlderCard& older, cudaDeviceProp& properties) {
  const std::string real_name = properties.name;
  if (older.capability > capability_of(properties)) {
    throw UserError("CORTADO_OLDER_CARD names a later card than the {}", real_name);
  }
  properties.major = older.capability / 10;
  properties.minor = older.capability % 10;
  properties.sharedMemPerBlockOptin = std::min<size_t>(properties.sharedMemPerBlockOptin, older.block_shared_memory);
  properties.sharedMemPerMultiprocessor =
      std::min<size_t>(properties.sharedMemPerMultiprocessor, older.multiprocessor_shared_memory);
  const std::string name = fmt::format("{} as compute capability {}.{}", real_name, properties.major, properties.minor);
  properties.name[name.copy(properties.name, sizeof properties.name - 1)] = '\0';
}

cudaDeviceProp open_device(int ordinal) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    throw UserError("the GPU cannot be used: {}", cudaGetErrorString(status)).hint("to run on the CPU, add --gpu=none");
  }
  if (ordinal < 0 || ordinal >= count) {
    throw UserError("there is no GPU {}: this machine has {}, numbered from 0", ordinal, count);
  }
  CORTADO_CUDA_CHECK(cudaSetDevice(ordinal));
  cudaDeviceProp properties{};
  CORTADO_CUDA_CHECK(cudaGetDeviceProperties(&properties, ordinal));
  const auto cudnn = static_cast<int>(cudnnGetVersion());
  if (!cudnn_supports({cudnn / 10000, cudnn / 100 % 100}, capability_of(properties))) {
    throw UserError("this cuDNN no longer supports the {}", properties.name);
  }
  if (const std::optional<OlderCard> older = imitated_card()) imitate(*older, properties);
  return properties;
}

// Dense floating-point operations per clock and multiprocessor, from NVIDIA's architecture papers.
struct Rates {
  double fp32, tf32, half;
};
Rates rates_of(int major, int minor) {
  if (major == 10) return {256, 4096, 8192};
  if (major == 9) return {256, 2048, 4096};
  if (major == 8 && minor == 0) return {128, 1024, 2048};
  if (major >= 8) return {256, 512, 1024};
  return major == 7 ? Rates{128, 128, 1024} : Rates{256, 256, 256};
}

Peaks peaks_of(const Device& device) {
  const cudaDeviceProp& p = device.properties();
  const double clocks = 1e3 * device.attribute(cudaDevAttrClockRate) * p.multiProcessorCount;
  const Rates rates = rates_of(p.major, p.minor);
  return {2e3 * device.attribute(cudaDevAttrMemoryClockRate) * p.memoryBusWidth / 8, rates.fp32 * clocks,
          rates.tf32 * clocks, rates.half * clocks};
}

Tuner tuner_for(const cudaDeviceProp& card, cudaStream_t stream) {
  const std::string machine =
      fingerprint(fmt::format("{} {} {} {}", card.name, cudnnGetVersion(), cublasLtGetVersion(), kChoicesVersion));
  return {machine, cache_path(machine + ".choices"),
          [stream](const Launch& launch, float to_beat) { return time_launch(launch, to_beat, stream); }};
}

}  // namespace

Device::Device(int ordinal)
    : ordinal_(ordinal),
      properties_(open_device(ordinal)),
      peaks_(peaks_of(*this)),
      stream_(make_stream()),
      compiler_({.architecture = capability_of(properties_),
                 .most_shared_bytes = static_cast<int>(properties_.sharedMemPerBlockOptin),
                 .needs_ptx = imitated_card().has_value()}),
      tuner_(tuner_for(properties_, stream_.get())) {}

void Device::make_current() const { CORTADO_CUDA_CHECK(cudaSetDevice(ordinal_)); }

int Device::attribute(cudaDeviceAttr which) const {
  int value = 0;
  CORTADO_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, ordinal_));
  return value;
}

float Device::least_milliseconds_to_move(const Operands& operands) const {
  constexpr double kShareOfPeak = 0.85;
  const auto bytes = static_cast<double>(cost_of(operands.bound.program(), operands.op).bytes);
  return static_cast<float>(1e3 * bytes / (kShareOfPeak * peaks_.bytes));
}

cudnnHandle_t Device::cudnn() {
  if (!cudnn_) {
    cudnnHandle_t handle = nullptr;
    cudnnStatus_t status = cudnnCreate(&handle);
    cudnn_.reset(handle);
    if (status == CUDNN_STATUS_SUCCESS) status = cudnnSetStream(handle, stream());
    if (status != CUDNN_STATUS_SUCCESS) throw UserError("cuDNN could not start: {}", cudnnGetErrorString(status));
  }
  return cudnn_.get();
}

cublasLtHandle_t Device::cublas() {
  if (!cublas_) {
    cublasLtHandle_t handle = nullptr;
    if (const cublasStatus_t status = cublasLtCreate(&handle); status != CUBLAS_STATUS_SUCCESS) {
      throw UserError("cuBLAS could not start: {}", cublasLtGetStatusString(status));
    }
    cublas_.reset(handle);
  }
  return cublas_.get();
}

}  // namespace cortado::cuda
