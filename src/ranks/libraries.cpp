#include "ranks/libraries.h"

#include <dlfcn.h>
#include <unistd.h>

#include "base/module_path.h"
#include "cortado/error.h"

namespace cortado {
namespace {

struct Module {
  const char* library;
  const char* file;
  const char* to_install;
  int visibility;
};
// The plug-ins of some MPIs expect to see its symbols.
constexpr Module kMpi{"MPI", "libcortado_mpi.so", "an MPI, such as libopenmpi-dev,", RTLD_GLOBAL};
constexpr Module kNccl{"NCCL", "libcortado_nccl.so", "the CUDA Toolkit, cuDNN 9 and NCCL", RTLD_LOCAL};

void* find_function(const Module& module, const char* name) {
  const std::string path = module_path(module.file);
  if (access(path.c_str(), F_OK) != 0) {
    throw UserError("this build of Cortado has no support for {}", module.library)
        .hint(fmt::format("install {} and build again", module.to_install));
  }
  void* handle = dlopen(path.c_str(), RTLD_NOW | module.visibility);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (function == nullptr) {
    throw UserError("{} cannot be used: {}", module.library, dlerror())
        .hint("put the library that Cortado was built with on LD_LIBRARY_PATH");
  }
  return function;
}

#define CORTADO_MODULE_FUNCTION(module, name) reinterpret_cast<decltype(name)*>(find_function(module, #name))

}  // namespace

std::unique_ptr<MpiTransport> join_mpi(void (*print_failure)(const std::string& text)) {
  return std::unique_ptr<MpiTransport>(CORTADO_MODULE_FUNCTION(kMpi, cortado_mpi_join)(print_failure));
}

bool has_nccl_module() { return access(module_path(kNccl.file).c_str(), F_OK) == 0; }

std::string make_nccl_ticket() {
  std::string ticket;
  CORTADO_MODULE_FUNCTION(kNccl, cortado_nccl_make_ticket)(&ticket);
  return ticket;
}

std::unique_ptr<Transport> join_nccl(const std::string& ticket, int rank, int size, int gpu) {
  return std::unique_ptr<Transport>(CORTADO_MODULE_FUNCTION(kNccl, cortado_nccl_join)(ticket, rank, size, gpu));
}

std::string identify_gpu(int gpu) {
  std::string identity;
  CORTADO_MODULE_FUNCTION(kNccl, cortado_nccl_identify_gpu)(gpu, &identity);
  return identity;
}

}  // namespace cortado
