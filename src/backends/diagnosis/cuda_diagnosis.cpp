#include "backends/diagnosis/cuda_diagnosis.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <sstream>
#include <utility>

namespace cortado {
namespace {

using Findings = std::vector<CudaFinding>;

// CUDA 13 and cuDNN 9.11 dropped all cards before Turing.
constexpr int kTuring = 75;
constexpr int kLastCudnnMinorBeforeTuring = 10;

struct CodeForCard {
  bool machine_code = false, ptx = false;
};

CodeForCard code_for(const CudaBuild& build, const Version& capability) {
  const int card = 10 * capability.major + capability.minor;
  CodeForCard code;
  std::istringstream entries(build.architectures);
  for (std::string entry; entries >> entry;) {
    // "native" and "all" leave it to the trial.
    if (std::isdigit(static_cast<unsigned char>(entry[0])) == 0) return {true, true};
    size_t digits = 0;
    const int built = std::stoi(entry, &digits);
    const bool is_same_major = built / 10 == capability.major;
    // "90a" is for that card alone, and "100f" for its family.
    if (built > card || (entry[digits] == 'a' && built != card) || (entry[digits] == 'f' && !is_same_major)) continue;
    code.machine_code = code.machine_code || (is_same_major && !entry.ends_with("-virtual"));
    code.ptx = code.ptx || !entry.ends_with("-real");
  }
  return code;
}

bool has_fatal(const Findings& findings) {
  return std::any_of(findings.begin(), findings.end(), [](const CudaFinding& finding) { return finding.is_fatal; });
}

std::string driver_to_install(const CudaBuild& build) {
  if (build.cuda.major == 12) return "NVIDIA's driver 525 or later";
  if (build.cuda.major == 13) return "NVIDIA's driver 580 or later";
  return build.cuda.is_known() ? fmt::format("an NVIDIA driver for CUDA {}", build.cuda.major) : "NVIDIA's driver";
}

// By the name of its package in NVIDIA's repositories.
std::string library_to_install(const CudaLibrary& library, const Version& cuda, bool is_before_turing) {
  if (library.name == "cuDNN" && is_before_turing) {
    return fmt::format("cuDNN 9.{} for CUDA 12, the last for this card (package libcudnn9-cuda-12)",
                       kLastCudnnMinorBeforeTuring);
  }
  if (library.name == "cuDNN") {
    return fmt::format("cuDNN {} or a later {}.x for CUDA {} (package libcudnn{}-cuda-{})", library.built.to_string(),
                       library.built.major, cuda.major, library.built.major, cuda.major);
  }
  if (library.name == "NCCL") return fmt::format("NCCL 2 for CUDA {} (package libnccl2)", cuda.major);
  const char* package = library.name == "cuBLASLt" ? "libcublas"
                        : library.name == "NVRTC"  ? "cuda-nvrtc"
                                                   : "cuda-cudart";
  return fmt::format("the CUDA Toolkit {}'s {} (package {}-{}-{})", cuda.to_string(), library.name, package, cuda.major,
                     cuda.minor);
}

void check_library(const CudaLibrary& library, const Version& cuda, bool is_before_turing, Findings& findings) {
  const std::string install = "install " + library_to_install(library, cuda, is_before_turing);
  const std::string replace = install + ", and put its folder first on LD_LIBRARY_PATH";
  const auto add = [&](const std::string& problem, const std::string& remedy, bool is_fatal = true) {
    findings.push_back({library.is_optional ? problem + "; only training on several GPUs needs it" : problem, remedy,
                        is_fatal && !library.is_optional});
  };
  const bool is_missing = library.load_error.starts_with(library.file + ": cannot open");
  if (is_missing) {
    add(fmt::format("{} is missing: there is no {}{}", library.name, library.file,
                    library.other_path.empty() ? "" : ", only " + library.other_path),
        install + ", or add the folder that has it to LD_LIBRARY_PATH");
  } else if (library.path.empty()) {
    add(fmt::format("{} cannot be loaded: {}", library.name, library.load_error), replace);
  } else if (!library.found.is_known()) {
    add(fmt::format("{} does not answer as {} would, so it is incomplete or something else", library.path,
                    library.name),
        replace);
  } else if (library.built.is_known() && library.found.major != library.built.major) {
    add(fmt::format("{} is {} {}, but this build needs {}.x", library.path, library.name, library.found.to_string(),
                    library.built.major),
        replace);
  } else if (library.its_cuda.is_known() && library.its_cuda.major != cuda.major) {
    add(fmt::format("{} was made for CUDA {}, but this build uses CUDA {}", library.path, library.its_cuda.major,
                    cuda.major),
        replace, /*is_fatal=*/false);
  } else if (library.found.minor < library.built.minor && !(is_before_turing && library.name == "cuDNN")) {
    add(fmt::format("{} is {} {}, older than the {} that this build was made with", library.path, library.name,
                    library.found.to_string(), library.built.to_string()),
        replace, /*is_fatal=*/false);
  }
}

CudaFinding explain_init_status(int status, const CudaSurvey& survey) {
  const std::string install = "install " + driver_to_install(survey.build);
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  switch (status) {
    case 0:
    case 100:  // CUDA_ERROR_NO_DEVICE
      if (visible == nullptr) return {"the driver finds no GPU", "see what nvidia-smi says; a container needs --gpus"};
      return {fmt::format("the driver finds no GPU, with CUDA_VISIBLE_DEVICES='{}'", visible),
              "unset that, or set it to a number that 'nvidia-smi -L' lists"};
    case 34:  // CUDA_ERROR_STUB_LIBRARY
      return {survey.driver.path + " is the toolkit's stub, not a driver",
              "take its folder off LD_LIBRARY_PATH; if that is not enough, " + install};
    case 802:  // CUDA_ERROR_SYSTEM_NOT_READY
      return {"the GPUs are not ready", "start nvidia-fabricmanager, of the driver's version"};
    case 803:  // CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
    case 804:  // CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE
      return {survey.driver.path + " does not match the driver in the kernel",
              "reboot if the driver was just updated, and take any 'compat' folder off LD_LIBRARY_PATH"};
    default:
      return {fmt::format("the driver does not start: cuInit gives error {}", status),
              "see what nvidia-smi and dmesg say; reboot, or " + install + " afresh"};
  }
}

void check_card(const CudaSurvey& survey, int device, Findings& findings) {
  const std::vector<CudaCard>& cards = survey.driver.cards;
  if (device >= static_cast<int>(cards.size())) {
    findings.push_back({fmt::format("there is no GPU {}: this machine has {}, numbered from 0", device, cards.size()),
                        "choose one of them with --gpu"});
    return;
  }
  const CudaCard& card = cards[device];
  const CudaBuild& build = survey.build;
  if (!build.cuda.is_known()) return;
  const std::string rebuild = fmt::format("build with -DCMAKE_CUDA_ARCHITECTURES={}", card.architecture());
  const std::string old_cudnn = fmt::format("cuDNN 9.{}", kLastCudnnMinorBeforeTuring);
  if (!has_code_for(build, card.capability)) {
    findings.push_back({fmt::format("this build has no code for the {}, of compute capability {}, but only for {}",
                                    card.name, card.capability.to_string(), build.architectures),
                        card.architecture() < kTuring
                            ? fmt::format("install CUDA 12 and {}, the last for this card, and {}", old_cudnn, rebuild)
                            : rebuild});
    return;
  }
  if (needs_later_driver(build, survey.driver, card.capability)) {
    findings.push_back({fmt::format("this build has only PTX of CUDA {} for the {}, and the driver reads PTX up to {}",
                                    build.cuda.to_string(), card.name, survey.driver.newest_cuda.to_string()),
                        fmt::format("install a driver for CUDA {}, or {}", build.cuda.to_string(), rebuild)});
  }
  for (const CudaLibrary& library : survey.libraries) {
    if (library.name != "cuDNN" || cudnn_supports(library.found, card.architecture())) continue;
    findings.push_back({fmt::format("cuDNN {} no longer supports the {}, of compute capability {}",
                                    library.found.to_string(), card.name, card.capability.to_string()),
                        fmt::format("install {} for CUDA 12, the last for this card", old_cudnn)});
  }
}

void check_driver(const CudaSurvey& survey, int device, Findings& findings) {
  const CudaDriver& driver = survey.driver;
  const std::string install = "install " + driver_to_install(survey.build);
  if (driver.path.empty()) {
    const bool is_missing = driver.load_error.starts_with("libcuda.so.1: cannot open");
    findings.push_back({is_missing ? "NVIDIA's driver is missing: there is no libcuda.so.1"
                                   : "NVIDIA's driver cannot be loaded: " + driver.load_error,
                        install + "; a container needs --gpus"});
    return;
  }
  if (driver.newest_cuda.is_known() && driver.newest_cuda.major < survey.build.cuda.major) {
    findings.push_back({fmt::format("the driver is too old: it runs CUDA up to {}, and this build uses {}",
                                    driver.newest_cuda.to_string(), survey.build.cuda.to_string()),
                        install + (driver.newest_cuda.major >= 12 ? ", or build with CUDA 12" : "")});
  }
  if (driver.cards.empty()) return findings.push_back(explain_init_status(driver.init_status, survey));
  check_card(survey, device, findings);
}

}  // namespace

bool has_code_for(const CudaBuild& build, const Version& capability) {
  const CodeForCard code = code_for(build, capability);
  return code.machine_code || code.ptx;
}

bool needs_later_driver(const CudaBuild& build, const CudaDriver& driver, const Version& capability) {
  const CodeForCard code = code_for(build, capability);
  return code.ptx && !code.machine_code && driver.newest_cuda.major == build.cuda.major &&
         driver.newest_cuda.minor < build.cuda.minor;
}

bool cudnn_supports(const Version& cudnn, int architecture) {
  return architecture >= kTuring || std::pair(cudnn.major, cudnn.minor) <= std::pair(9, kLastCudnnMinorBeforeTuring);
}

std::vector<CudaFinding> diagnose(const CudaSurvey& survey, int device) {
  Findings findings;
  if (!survey.build.cuda.is_known()) {
    findings.push_back({"this build of Cortado has no GPU support",
                        "install the CUDA Toolkit, 12 or later, and cuDNN 9, and build again"});
  }
  const std::vector<CudaCard>& cards = survey.driver.cards;
  const bool is_before_turing = device < std::ssize(cards) && cards[device].architecture() < kTuring;
  for (const CudaLibrary& library : survey.libraries) {
    check_library(library, survey.build.cuda, is_before_turing, findings);
  }
  if (!survey.module_error.empty() && !has_fatal(findings)) {
    findings.push_back({"Cortado's CUDA module cannot be loaded: " + survey.module_error,
                        "install the library versions that it was built with, or build or install Cortado again"});
  }
  check_driver(survey, device, findings);
  return findings;
}

UserError explain_cuda_failure(const UserError& failure, int device) {
  const Findings findings = diagnose(survey_cuda(), device);
  const char* const next_step = "'cortado doctor' shows versions and paths; to run on the CPU, add --gpu=none";
  if (!has_fatal(findings)) return failure.hint(next_step);
  std::string text;
  for (const CudaFinding& finding : findings) {
    if (finding.is_fatal) text += fmt::format("\n  - {}\n    To fix: {}", finding.problem, finding.remedy);
  }
  return UserError("the GPU cannot be used:{}", text).hint(next_step);
}

}  // namespace cortado
