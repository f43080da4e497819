#include "backends/cuda/driver.h"

#include <dlfcn.h>

#include "cortado/error.h"

namespace cortado::cuda {

void* driver_function(const char* name) {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
  void* function = driver != nullptr ? dlsym(driver, name) : nullptr;
  if (function == nullptr) throw UserError("NVIDIA's driver lacks {}", name).hint("install a newer driver");
  return function;
}

void check_driver(CUresult status, const char* what) {
  if (status == CUDA_SUCCESS) return;
  const char* cause = "unknown error";
  CORTADO_DRIVER(cuGetErrorString)(status, &cause);
  throw UserError("CUDA failed in {}: {}", what, cause);
}

}  // namespace cortado::cuda
