#include "report/doctor.h"

#include <cstdio>

#include "backends/diagnosis/cuda_diagnosis.h"
#include "command.h"
#include "job/job_options.h"

namespace cortado {
namespace {

// Returns whether none is fatal.
bool print_findings(const std::vector<CudaFinding>& findings) {
  bool is_usable = true;
  for (const CudaFinding& finding : findings) {
    fmt::print("\n{}: {}.\n  To fix: {}.\n", finding.is_fatal ? "Problem" : "Warning", finding.problem, finding.remedy);
    is_usable = is_usable && !finding.is_fatal;
  }
  return is_usable;
}

void print_trial(int gpu) {
  // What is known so far must be seen, even if a library ends the process.
  static_cast<void>(std::fflush(stdout));
  fmt::print("\nA small convolution gives the right answer on {}.\n", try_convolution(gpu));
}

void run(const Arguments& arguments) {
  const std::vector<int> gpus = choose_gpus(arguments.text("gpu"));
  const CudaSurvey survey = survey_cuda();
  fmt::print("{}", to_text(survey));
  print_trial(-1);
  for (const int gpu : gpus) {
    if (!print_findings(diagnose(survey, gpu))) {
      throw UserError("GPU {} cannot be used", gpu).hint("until that is fixed, --gpu=none runs a job on the CPU");
    }
    print_trial(gpu);
  }
}

const RegisterCommand kDoctor(
    {.name = "doctor",
     .summary = "Check the driver, the GPU and NVIDIA's libraries, and say what to install",
     .usage = "[--gpu=N[,M]|all|auto|none]",
     .details = "The exit status is 0 if a small convolution works on the CPU and on every GPU that is asked for.",
     .flags = {{"gpu", "N[,M]|all|auto|none", "The GPUs to try", "0"}},
     .run = run});

}  // namespace
}  // namespace cortado
