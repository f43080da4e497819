#pragma once

#include <string>
#include <vector>

#include "backends/diagnosis/cuda_survey.h"
#include "cortado/error.h"

namespace cortado {

struct CudaFinding {
  std::string problem, remedy;
  bool is_fatal = true;  // else the GPU may still work
};

// What stands in the way of using this device.
std::vector<CudaFinding> diagnose(const CudaSurvey& survey, int device);

// Whether the build has machine code for the card, or PTX that the driver can compile for it.
bool has_code_for(const CudaBuild& build, const Version& capability);

// Whether the build has only PTX for the card, and of a later toolkit than the driver can read.
bool needs_later_driver(const CudaBuild& build, const CudaDriver& driver, const Version& capability);

// `architecture` is a compute capability such as 61.
bool cudnn_supports(const Version& cudnn, int architecture);

// For a failure to open a device: the diagnosis, if it finds a cause, and otherwise `failure` itself.
UserError explain_cuda_failure(const UserError& failure, int device);

}  // namespace cortado
