#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <string>
#include <unordered_map>
#include <vector>

#include "backends/cuda/compile_queue.h"

namespace cortado::cuda {

// Compiles a generated text, after the prelude, for a compute capability such as 90. It needs no GPU. The result is
// machine code, or PTX if that is asked for or NVRTC does not know the card. `report` gets what ptxas says of registers
// and speed.
std::string compile_kernels(const std::string& text, int architecture, bool as_ptx = false,
                            std::string* report = nullptr);

// The card that kernels are compiled for.
struct KernelTarget {
  int architecture = 0;
  int most_shared_bytes = 0;  // for a block
  bool needs_ptx = false;     // a later card stands in for it, and could not run its machine code
};

struct Kernel {
  CUfunction function = nullptr;
  unsigned shared_bytes = 0;  // of dynamic shared memory
  KernelTarget target;

  void reserve_shared_memory(int bytes);
  int resident_blocks(int threads) const;  // on one multiprocessor
  // With `early`, it may start before the kernel before it has ended, and must call await_inputs(). Cards before
  // Hopper ignore that.
  void launch(dim3 grid, int threads, const void* argument, cudaStream_t stream, bool early) const;
  // All blocks run at once, so they may wait for each other.
  void launch_together(int blocks, int threads, const void* argument, cudaStream_t stream) const;
};

// The kernels of the current device that were compiled at run time. Binaries are cached on disk.
class KernelCompiler {
 public:
  explicit KernelCompiler(const KernelTarget& target);
  ~KernelCompiler();
  KernelCompiler(const KernelCompiler&) = delete;
  KernelCompiler& operator=(const KernelCompiler&) = delete;

  // Starts to compile those that are new, on the other cores.
  void request(const std::vector<std::string>& texts);
  Kernel get(const std::string& text, const char* name);
  // One of these ends the requests. The first still compiles the rest, for the cache.
  void finish() { queue_.finish(); }
  void cancel() { queue_.cancel(); }

 private:
  KernelTarget target_;
  std::unordered_map<std::string, CUmodule> modules_;  // by text
  CompileQueue queue_;
};

}  // namespace cortado::cuda
