#pragma once

#include <cstdint>
#include <string>
#include <vector>

// What this build wants of NVIDIA's software, and what the machine has. None of it needs the CUDA module to load.
namespace cortado {

struct Version {
  int major = 0, minor = 0, patch = 0;

  bool is_known() const { return major > 0; }
  std::string to_string() const;  // "13.0", "9.14.1" or "unknown"
};

struct CudaBuild {
  Version cuda, cublas, cudnn, nccl;  // all unknown in a build for the CPU only
  std::string architectures;          // as CMake spells them: "80-real 90"
};

struct CudaLibrary {
  std::string name, file;  // "cuDNN", "libcudnn.so.9"
  Version built, found;
  bool is_optional = false;
  std::string path;        // empty if it did not load
  std::string load_error;  // the dynamic loader's words
  std::string other_path;  // of another major version, looked for if this one did not load
  Version its_cuda;        // what cuDNN was built for
};

struct CudaCard {
  std::string name;
  Version capability;
  int64_t bytes = 0;

  int architecture() const { return 10 * capability.major + capability.minor; }
};

struct CudaDriver {
  std::string path, load_error;
  std::string release;  // "580.65.06", where the file's name tells
  Version newest_cuda;
  int init_status = 0;  // a CUresult
  std::vector<CudaCard> cards;
};

struct CudaSurvey {
  CudaBuild build;
  std::string module_error;  // empty if it loads
  CudaDriver driver;
  std::vector<CudaLibrary> libraries;
};

const CudaBuild& cuda_build();
CudaDriver survey_cuda_driver();
CudaSurvey survey_cuda();

}  // namespace cortado
