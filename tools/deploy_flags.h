#pragma once

#include <vector>

#include "command.h"
#include "deploy/deploy_net.h"
#include "job/job_options.h"

namespace cortado {

// A command's own flags, followed by --shape and those about preprocessing.
std::vector<Flag> with_deploy_flags(std::vector<Flag> own);

// From those flags, and from what `job` has of shapes, rules and the batch size.
DeployOptions deploy_options(const Arguments& arguments, const JobOptions& job);
// Only --resize, --mean_file, --mean_value and --scale.
void read_preprocessing_flags(const Arguments& arguments, DeployOptions& options);

}  // namespace cortado
