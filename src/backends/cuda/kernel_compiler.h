#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string>
#include <unordered_map>
#include <vector>

namespace cortado::cuda {

// Compiles a generated text, after the prelude, for a compute capability such as 90. It needs no GPU.
std::string compile_kernels(const std::string& text, int architecture);

struct Kernel {
  CUfunction function = nullptr;
  unsigned shared_bytes = 0;  // of dynamic shared memory

  void reserve_shared_memory(int bytes);
  int resident_blocks(int threads) const;  // on one multiprocessor
  // With `early`, it may start before the kernel before it has ended, and must call await_inputs().
  void launch(dim3 grid, int threads, const void* argument, cudaStream_t stream, bool early) const;
};

// The kernels of the current device that were compiled at run time. Binaries are cached on disk.
class KernelCompiler {
 public:
  explicit KernelCompiler(int architecture) : architecture_(architecture) {}
  ~KernelCompiler();
  KernelCompiler(const KernelCompiler&) = delete;
  KernelCompiler& operator=(const KernelCompiler&) = delete;

  // Compiles the texts that are new, on all cores.
  void prepare(std::vector<std::string> texts);
  Kernel get(const std::string& text, const char* name);

 private:
  int architecture_;
  std::unordered_map<std::string, CUmodule> modules_;  // by text
};

}  // namespace cortado::cuda
