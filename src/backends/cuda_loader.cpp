#include <dlfcn.h>

#include <filesystem>

#include "backends/backend.h"
#include "backends/cuda_module.h"
#include "cortado/error.h"

namespace cortado {
namespace {

constexpr const char* kModuleName = "libcortado_cuda.so";

// The module lies beside this library.
std::filesystem::path module_path() {
  Dl_info self{};
  dladdr(reinterpret_cast<const void*>(&module_path), &self);
  return std::filesystem::path(self.dli_fname).parent_path() / kModuleName;
}

template <typename Function>
Function* module_function(const char* name) {
  const std::filesystem::path path = module_path();
  if (!std::filesystem::exists(path)) {
    throw UserError("this build of Cortado has no GPU support")
        .hint("install the CUDA Toolkit and cuDNN 9 and build again, or run on the CPU with --gpu=none");
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = module != nullptr ? dlsym(module, name) : nullptr;
  if (function == nullptr) {
    throw UserError("the GPU cannot be used: {}", dlerror())
        .hint("put CUDA's and cuDNN's libraries on LD_LIBRARY_PATH, or run on the CPU with --gpu=none");
  }
  return reinterpret_cast<Function*>(function);
}

}  // namespace

std::unique_ptr<Backend> make_cuda_backend(int device) {
  return std::unique_ptr<Backend>(
      module_function<decltype(cortado_cuda_make_backend)>("cortado_cuda_make_backend")(device));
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
