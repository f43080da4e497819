#include "backends/diagnosis/cuda_survey.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <filesystem>

#include "backends/cuda_loader.h"
#include "backends/diagnosis/library_search.h"
#include "cortado/error.h"

namespace cortado {
namespace {

// Libraries stay loaded: NVIDIA's do not take well to being closed.
class SharedLibrary {
 public:
  explicit SharedLibrary(const std::string& file) : handle_(dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (handle_ == nullptr) error_ = dlerror();
  }

  bool is_loaded() const { return handle_ != nullptr; }
  const std::string& error() const { return error_; }
  std::string path() const {
    link_map* map = nullptr;
    return is_loaded() && dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
  }
  // Returns `missing` if the library lacks the function.
  template <typename Result, typename... Args>
  Result call(const char* name, Result missing, Args... args) const {
    void* function = dlsym(handle_, name);
    return function == nullptr ? missing : reinterpret_cast<Result (*)(Args...)>(function)(args...);
  }

 private:
  void* handle_;
  std::string error_;
};

// As 13020 for 13.2.
Version cuda_numbering(int64_t number) {
  return {static_cast<int>(number / 1000), static_cast<int>(number % 1000 / 10)};
}

// As 91401 for 9.14.1. Older releases wrote 8902 for 8.9.2.
Version library_numbering(int64_t number) {
  const int scale = number < 10000 ? 1000 : 10000;
  return {static_cast<int>(number / scale), static_cast<int>(number % scale / 100), static_cast<int>(number % 100)};
}

int ask_number(const SharedLibrary& library, const char* function) {
  int number = 0;
  return library.call(function, 1, &number) == 0 ? number : 0;
}

int64_t ask_size(const SharedLibrary& library, const char* function) {
  return static_cast<int64_t>(library.call(function, size_t{0}));
}

using VersionQuery = Version (*)(const SharedLibrary&);

// Asks in a child process, since a library that lacks a part of itself aborts.
Version ask_safely(const SharedLibrary& library, VersionQuery query) {
  Version version;
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return query(library);
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    version = query(library);
    _exit(write(ends[1], &version, sizeof(version)) < 0 ? 1 : 0);
  }
  close(ends[1]);
  if (read(ends[0], &version, sizeof(version)) != sizeof(version)) version = {};
  close(ends[0]);
  if (child < 0) return query(library);
  waitpid(child, nullptr, 0);
  return version;
}

std::string find_other_major(const std::string& stem, int major) {
  for (int other = major + 2; other >= std::max(major - 3, 1); --other) {
    const SharedLibrary library(fmt::format("{}.so.{}", stem, other));
    if (other != major && library.is_loaded()) return library.path();
  }
  return {};
}

CudaLibrary survey_library(const char* name, const std::string& stem, Version built, VersionQuery query) {
  CudaLibrary result{.name = name, .file = fmt::format("{}.so.{}", stem, built.major), .built = built};
  const SharedLibrary library(resolve_library(result.file, cuda_module_path()));
  result.path = library.path();
  result.load_error = library.error();
  if (!library.is_loaded()) {
    result.other_path = find_other_major(stem, built.major);
    return result;
  }
  result.found = ask_safely(library, query);
  if (stem == "libcudnn" && result.found.is_known()) {
    result.its_cuda =
        ask_safely(library, [](const auto& cudnn) { return cuda_numbering(ask_size(cudnn, "cudnnGetCudartVersion")); });
  }
  return result;
}

Version ask_nvrtc(const SharedLibrary& library) {
  Version version;
  return library.call("nvrtcVersion", 1, &version.major, &version.minor) == 0 ? version : Version{};
}

// Without a driver the runtime will not say its version, but its file's full name does.
Version ask_runtime(const SharedLibrary& library) {
  if (const int number = ask_number(library, "cudaRuntimeGetVersion"); number > 0) return cuda_numbering(number);
  std::error_code ignored;
  const std::string name = std::filesystem::canonical(library.path(), ignored).filename();
  Version version;
  return std::sscanf(name.c_str(), "libcudart.so.%d.%d", &version.major, &version.minor) > 0 ? version : Version{};
}

std::vector<CudaLibrary> survey_libraries(const CudaBuild& build) {
  std::vector<CudaLibrary> libraries = {
      survey_library("CUDA runtime", "libcudart", build.cuda, ask_runtime),
      survey_library("NVRTC", "libnvrtc", build.cuda, ask_nvrtc),
      survey_library("cuBLASLt", "libcublasLt", build.cublas.is_known() ? build.cublas : build.cuda,
                     [](const auto& library) { return library_numbering(ask_size(library, "cublasLtGetVersion")); }),
      survey_library("cuDNN", "libcudnn", build.cudnn,
                     [](const auto& library) { return library_numbering(ask_size(library, "cudnnGetVersion")); }),
      survey_library("NCCL", "libnccl", build.nccl.is_known() ? build.nccl : Version{2},
                     [](const auto& library) { return library_numbering(ask_number(library, "ncclGetVersion")); })};
  libraries.back().built = build.nccl;
  libraries.back().is_optional = true;
  return libraries;
}

CudaCard survey_card(const SharedLibrary& driver, int ordinal) {
  constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76;  // of CUdevice_attribute
  CudaCard card;
  int device = ordinal;
  std::array<char, 256> name{};
  size_t bytes = 0;
  driver.call("cuDeviceGet", 1, &device, ordinal);
  driver.call("cuDeviceGetName", 1, name.data(), static_cast<int>(name.size()) - 1, device);
  driver.call("cuDeviceGetAttribute", 1, &card.capability.major, kCapabilityMajor, device);
  driver.call("cuDeviceGetAttribute", 1, &card.capability.minor, kCapabilityMinor, device);
  driver.call("cuDeviceTotalMem_v2", 1, &bytes, device);
  card.name = name.data();
  card.bytes = static_cast<int64_t>(bytes);
  return card;
}

}  // namespace

CudaDriver survey_cuda_driver() {
  constexpr int kNotFound = 500;  // CUDA_ERROR_NOT_FOUND
  const SharedLibrary library("libcuda.so.1");
  CudaDriver driver{.path = library.path(), .load_error = library.error()};
  if (!library.is_loaded()) return driver;
  std::error_code ignored;
  const std::string name = std::filesystem::canonical(driver.path, ignored).filename();
  constexpr std::string_view kStem = "libcuda.so.";
  if (name.starts_with(kStem) && !name.starts_with("libcuda.so.1")) driver.release = name.substr(kStem.size());
  driver.newest_cuda = cuda_numbering(ask_number(library, "cuDriverGetVersion"));
  driver.init_status = library.call("cuInit", kNotFound, 0U);
  const int count = driver.init_status == 0 ? ask_number(library, "cuDeviceGetCount") : 0;
  for (int ordinal = 0; ordinal < count; ++ordinal) driver.cards.push_back(survey_card(library, ordinal));
  return driver;
}

std::string Version::to_string() const {
  if (!is_known()) return "unknown";
  return patch > 0 ? fmt::format("{}.{}.{}", major, minor, patch) : fmt::format("{}.{}", major, minor);
}

const CudaBuild& cuda_build() {
  static const CudaBuild kBuild =
#include "embedded/cuda_build_facts.inc"
      ;
  return kBuild;
}

CudaSurvey survey_cuda() {
  CudaSurvey survey{.build = cuda_build()};
  if (survey.build.cuda.is_known()) {
    survey.module_error = try_cuda_module();
    survey.libraries = survey_libraries(survey.build);
  }
  survey.driver = survey_cuda_driver();
  return survey;
}

}  // namespace cortado
