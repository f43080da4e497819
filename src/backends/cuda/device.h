#pragma once

#include <cublasLt.h>
#include <cudnn.h>

#include <map>
#include <memory>
#include <string>

#include "backends/cuda/handles.h"
#include "backends/cuda/kernel_compiler.h"
#include "backends/cuda/tuner.h"

namespace cortado::cuda {

class CudnnConfigurations;

// Of a whole card, in a second.
struct Peaks {
  double bytes, fp32_flops, tf32_flops, half_flops;
};

// One GPU, and what all its Programs share.
class Device {
 public:
  // Throws a UserError if there is no such device, or no driver.
  explicit Device(int ordinal);

  // CUDA keeps a current device for each thread.
  void make_current() const;
  // Ask these, and not attribute(), for the compute capability and shared memory: they follow CORTADO_OLDER_CARD.
  const cudaDeviceProp& properties() const { return properties_; }
  int attribute(cudaDeviceAttr which) const;
  const Peaks& peaks() const { return peaks_; }
  // What a good kernel needs just to read and write the op's operands.
  float least_milliseconds_to_move(const Operands& operands) const;
  int ordinal() const { return ordinal_; }

  // The one stream that all Programs run on.
  cudaStream_t stream() const { return stream_.get(); }
  // The libraries start when they are first needed.
  cudnnHandle_t cudnn();
  cublasLtHandle_t cublas();
  // What cuDNN has said of the convolutions of the Program that is being loaded.
  std::map<std::string, std::shared_ptr<CudnnConfigurations>>& cudnn_configurations() { return cudnn_configurations_; }
  KernelCompiler& compiler() { return compiler_; }
  Tuner& tuner() { return tuner_; }
  const Tuner& tuner() const { return tuner_; }

 private:
  int ordinal_;
  cudaDeviceProp properties_;
  Peaks peaks_;
  Stream stream_;
  Handle<cudnnHandle_t, cudnnDestroy> cudnn_;
  Handle<cublasLtHandle_t, cublasLtDestroy> cublas_;
  std::map<std::string, std::shared_ptr<CudnnConfigurations>> cudnn_configurations_;
  KernelCompiler compiler_;
  Tuner tuner_;
};

}  // namespace cortado::cuda
