#pragma once

#include <vector>

#include "command.h"
#include "job/job_options.h"

namespace cortado {

// A command's own flags, followed by those that every command which runs a net takes: --gpu, --precision,
// --batch_size, --memory_budget, --optimize, --level and --stage.
std::vector<Flag> with_job_flags(std::vector<Flag> own);

// --shape, for the commands that can do without data.
Flag shape_flag();
// Each entry is NAME:32x3x224x224. A blob's name may hold colons of its own.
std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& entries);

// Only --batch_size, --level, --stage and --shape, for a command that runs nothing.
JobOptions net_choices(const Arguments& arguments);

// From those flags. Without --gpu, the solver chooses the device.
JobOptions job_options(const Arguments& arguments, const caffe::SolverParameter* solver = nullptr);

}  // namespace cortado
