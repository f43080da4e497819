#include "backends/cuda_loader.h"

#include <dlfcn.h>

#include "backends/backend.h"
#include "backends/cuda_module.h"
#include "backends/diagnosis/cuda_diagnosis.h"
#include "base/module_path.h"
#include "cortado/error.h"

namespace cortado {
namespace {

template <typename Function>
Function* module_function(const char* name) {
  void* module = dlopen(cuda_module_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = module != nullptr ? dlsym(module, name) : nullptr;
  if (function == nullptr) throw UserError("the GPU cannot be used: {}", dlerror());
  return reinterpret_cast<Function*>(function);
}

}  // namespace

std::string cuda_module_path() { return module_path("libcortado_cuda.so"); }

std::string try_cuda_module() {
  return dlopen(cuda_module_path().c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr ? dlerror() : "";
}

std::unique_ptr<Backend> make_cuda_backend(int device) {
  try {
    // Without this, the device would open and the first kernel fail.
    const CudaDriver driver = survey_cuda_driver();
    if (device < std::ssize(driver.cards)) {
      const Version& capability = driver.cards[device].capability;
      if (!has_code_for(cuda_build(), capability) || needs_later_driver(cuda_build(), driver, capability)) {
        throw UserError("this build has no code for GPU {}", device);
      }
    }
    return std::unique_ptr<Backend>(
        module_function<decltype(cortado_cuda_make_backend)>("cortado_cuda_make_backend")(device));
  } catch (const UserError& failure) {
    throw explain_cuda_failure(failure, device);
  }
}

int count_cuda_devices() {
  // Without a driver there is no need to load a gigabyte of libraries.
  if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL) == nullptr) return 0;
  try {
    return module_function<decltype(cortado_cuda_count_devices)>("cortado_cuda_count_devices")();
  } catch (const UserError&) {
    return 0;
  }
}

}  // namespace cortado
