#include "job_flags.h"

#include <algorithm>

#include "base/byte_size.h"
#include "cortado/error.h"

namespace cortado {

std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& entries) {
  std::map<std::string, Shape> shapes;
  for (const std::string& entry : entries) {
    const size_t colon = entry.rfind(':');
    if (colon == std::string::npos || colon == 0) {
      throw UserError("--shape has '{}', which is not NAME:SIZES", entry)
          .hint("write --shape=data:32x3x224x224,label:32");
    }
    const std::string name = entry.substr(0, colon);
    std::vector<int64_t> dims;
    for (size_t begin = colon + 1, end = 0; begin <= entry.size(); begin = end + 1) {
      end = std::min(entry.find('x', begin), entry.size());
      dims.push_back(parse_integer(entry.substr(begin, end - begin), fmt::format("a size of '{}' in --shape", name), 1,
                                   Shape::kMaxCount));
    }
    if (!shapes.emplace(name, Shape(dims)).second) throw UserError("--shape names '{}' twice", name);
  }
  return shapes;
}

Flag shape_flag() {
  return {"shape", "NAME:SIZES[,...]", "Stands in for the tops of data layers, as in data:32x3x224x224,label:32"};
}

std::vector<Flag> with_job_flags(std::vector<Flag> own) {
  own.insert(
      own.end(),
      {{"gpu", "N|auto|none", "The GPU to use; auto takes one if there is one. Overrides a solver's solver_mode"},
       {"precision", "NAME", "fp32, tf32, bf16 or fp16 (default: tf32 on a GPU that has it, else fp32)"},
       {"batch_size", "N", "Replaces the batch size of the net, or of a solver's train net"},
       {"memory_budget", "SIZE", "A cap on the job's memory, such as 8GiB, met by recomputing"},
       {"optimize", "", "--optimize=false fuses nothing and reuses no memory, as a reference", "true"},
       {"level", "N", "The level that the layers' rules see"},
       {"stage", "A[,B]", "The stages that the layers' rules see"}});
  return own;
}

JobOptions net_choices(const Arguments& arguments) {
  JobOptions options;
  if (arguments.has("batch_size")) options.batch_size = arguments.integer("batch_size", 1);
  if (arguments.has("level")) options.level = static_cast<int>(arguments.integer("level"));
  if (arguments.has("shape")) options.shapes = parse_shapes(arguments.list("shape"));
  options.stages = arguments.list("stage");
  return options;
}

JobOptions job_options(const Arguments& arguments, const caffe::SolverParameter* solver) {
  JobOptions options = net_choices(arguments);
  options.gpus = choose_gpus(arguments.text("gpu"), solver);
  if (solver == nullptr && options.gpus.size() > 1) options.gpus.resize(1);  // as in Caffe, only training uses more
  if (arguments.has("precision")) options.precision = parse_precision(arguments.text("precision"));
  options.optimize = arguments.is_on("optimize");
  if (arguments.has("memory_budget")) {
    try {
      options.memory_budget = parse_byte_size(arguments.text("memory_budget"));
    } catch (const UserError& error) {
      throw error.within("--memory_budget");
    }
    if (options.memory_budget == 0) throw UserError("--memory_budget must be more than 0");
  }
  return options;
}

}  // namespace cortado
