#include "backends/cuda/kernel_compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>

#include "backends/cuda/disk_cache.h"
#include "backends/cuda/driver.h"
#include "base/atomic_file.h"
#include "base/input_file.h"
#include "base/threads.h"
#include "cortado/error.h"

namespace cortado::cuda {
namespace {

constexpr const char* kPrelude =
#include "map_prelude.inc"
    ;

// The newest architecture that this NVRTC knows and the card can run. For an imitated card that it has dropped, its
// oldest.
int nearest_supported(int architecture) {
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  std::vector<int> supported(count);
  nvrtcGetSupportedArchs(supported.data());
  if (supported.empty()) return architecture;
  const auto above = std::upper_bound(supported.begin(), supported.end(), architecture);
  return above == supported.begin() ? *above : *std::prev(above);
}

// A cached binary ends with its own fingerprint, so that a damaged one is compiled again.
std::string cached_binary(const std::string& text, const KernelTarget& target) {
  static const std::string kPreludePrint = fingerprint(kPrelude);
  const std::string path = cache_path(fmt::format("{}-{}-{}.{}", fingerprint(kPreludePrint + text), target.architecture,
                                                  CUDA_VERSION, target.needs_ptx ? "ptx" : "cubin"));
  try {
    const std::string stored = read_file(path);
    std::string binary = stored.substr(0, stored.size() - std::min(stored.size(), kPreludePrint.size()));
    if (stored.ends_with(fingerprint(binary))) return binary;
  } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): not cached yet
  }
  std::string binary = compile_kernels(text, target.architecture, target.needs_ptx);
  try {
    if (!path.empty()) write_file_atomically(path, binary + fingerprint(binary));
  } catch (const UserError&) {  // NOLINT(bugprone-empty-catch): a full disk only costs the next start some time
  }
  return binary;
}

}  // namespace

std::string compile_kernels(const std::string& text, int architecture, bool as_ptx, std::string* report) {
  // A card that is newer than the toolkit gets PTX, which its driver compiles.
  const int target = nearest_supported(architecture);
  const bool is_native = target == architecture && !as_ptx;
  // With the "a", a kernel may use the instructions that only Hopper has.
  const std::string target_option =
      fmt::format("--gpu-architecture={}_{}{}", is_native ? "sm" : "compute", target, architecture == 90 ? "a" : "");
  // Before Volta there is no __grid_constant__, and the argument is merely copied.
  std::vector<const char*> options = {target_option.c_str(), "--std=c++17", "--disable-warnings", "-default-device",
                                      target < 70 ? "-DGRID_CONSTANT=" : "-DGRID_CONSTANT=__grid_constant__"};
  if (report != nullptr) options.push_back("--ptxas-options=-v");

  // For reading them, and for scripts/check_cards.py.
  if (const char* folder = std::getenv("CORTADO_KERNEL_SOURCES")) {
    write_file_atomically(fmt::format("{}/{}-{}.cu", folder, fingerprint(text), architecture), kPrelude + text);
  }

  nvrtcProgram program = nullptr;
  nvrtcResult status = nvrtcCreateProgram(&program, (kPrelude + text).c_str(), "map.cu", 0, nullptr, nullptr);
  if (status == NVRTC_SUCCESS) status = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    get(program, bytes.data());
    return bytes;
  };
  std::string result = status != NVRTC_SUCCESS ? fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog)
                       : is_native             ? fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN)
                                               : fetch(nvrtcGetPTXSize, nvrtcGetPTX);
  if (report != nullptr) *report = fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  nvrtcDestroyProgram(&program);
  if (status != NVRTC_SUCCESS) {
    throw UserError("NVRTC could not compile a kernel: {}\n{}", nvrtcGetErrorString(status), result.c_str());
  }
  return result;
}

int Kernel::resident_blocks(int threads) const {
  int blocks = 1;
  check_driver(CORTADO_DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor)(&blocks, function, threads, shared_bytes),
               "a query");
  return std::max(blocks, 1);
}

void Kernel::reserve_shared_memory(int bytes) {
  if (bytes > target.most_shared_bytes) {
    throw UserError("a kernel needs {} bytes of shared memory, but the card has {}", bytes, target.most_shared_bytes);
  }
  check_driver(CORTADO_DRIVER(cuFuncSetAttribute)(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes),
               "a request for shared memory");
  shared_bytes = bytes;
}

void Kernel::launch_together(int blocks, int threads, const void* argument, cudaStream_t stream) const {
  void* arguments[] = {const_cast<void*>(argument)};
  check_driver(
      CORTADO_DRIVER(cuLaunchCooperativeKernel)(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, arguments),
      "the launch of a cooperative kernel");
}

void Kernel::launch(dim3 grid, int threads, const void* argument, cudaStream_t stream, bool early) const {
  early = early && target.architecture >= 90;
  CUlaunchAttribute attribute{};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attribute.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{grid.x, grid.y,     grid.z,         static_cast<unsigned>(threads), 1, 1, shared_bytes,
                              stream, &attribute, early ? 1U : 0U};
  void* arguments[] = {const_cast<void*>(argument)};
  check_driver(CORTADO_DRIVER(cuLaunchKernelEx)(&config, function, arguments, nullptr), "the launch of a kernel");
}

KernelCompiler::KernelCompiler(const KernelTarget& target)
    : target_(target),
      queue_([target](const std::string& text) { return cached_binary(text, target); }, usable_cores() - 1) {}

KernelCompiler::~KernelCompiler() {
  for (const auto& [text, module] : modules_) CORTADO_DRIVER(cuModuleUnload)(module);
}

void KernelCompiler::request(const std::vector<std::string>& texts) {
  for (const std::string& text : texts) {
    if (!modules_.contains(text)) queue_.request(text);
  }
}

Kernel KernelCompiler::get(const std::string& text, const char* name) {
  if (!modules_.contains(text)) {
    CUmodule module = nullptr;
    check_driver(CORTADO_DRIVER(cuModuleLoadData)(&module, queue_.take(text).data()), "the loading of a kernel");
    modules_.emplace(text, module);
  }
  Kernel kernel{.target = target_};
  check_driver(CORTADO_DRIVER(cuModuleGetFunction)(&kernel.function, modules_.at(text), name), "a kernel's look-up");
  return kernel;
}

}  // namespace cortado::cuda
