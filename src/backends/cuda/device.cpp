#include "backends/cuda/device.h"

#include "cortado/error.h"

namespace cortado::cuda {
namespace {

// Raise it when a family's candidates change their numbers, so that stored choices are not misread.
constexpr int kChoicesVersion = 1;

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
  return properties;
}

}  // namespace

Device::Device(int ordinal)
    : ordinal_(ordinal),
      properties_(open_device(ordinal)),
      stream_(make_stream()),
      compiler_(properties_.major * 10 + properties_.minor),
      tuner_(fmt::format("{} {} {} {}", properties_.name, cudnnGetVersion(), cublasLtGetVersion(), kChoicesVersion),
             stream_.get()) {}

void Device::make_current() const { CORTADO_CUDA_CHECK(cudaSetDevice(ordinal_)); }

int Device::attribute(cudaDeviceAttr which) const {
  int value = 0;
  CORTADO_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, ordinal_));
  return value;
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
