#include "job/job_options.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "backends/backend.h"
#include "backends/card_capability.h"
#include "cortado/error.h"
#include "formats/prototxt/source_map.h"
#include "proto/caffe.pb.h"
#include "ranks/ranks.h"

namespace cortado {
namespace {

std::vector<int> parse_gpu_list(const std::string& flag) {
  std::vector<int> gpus;
  for (size_t begin = 0; begin <= flag.size();) {
    const size_t end = std::min(flag.find(',', begin), flag.size());
    int gpu = -1;
    const auto [stop, problem] = std::from_chars(flag.data() + begin, flag.data() + end, gpu);
    if (problem != std::errc() || stop != flag.data() + end || gpu < 0) {
      throw UserError("--gpu cannot be '{}'", flag)
          .hint("give a device's number, a list such as 0,1, all, auto or none");
    }
    gpus.push_back(gpu);
    begin = end + 1;
  }
  return gpus;
}

bool asks_for_fp16(const caffe::NetParameter& net) {
  const std::pair<const char*, caffe::Type> fields[] = {{"default_forward_type", net.default_forward_type()},
                                                        {"default_backward_type", net.default_backward_type()},
                                                        {"default_forward_math", net.default_forward_math()},
                                                        {"default_backward_math", net.default_backward_math()}};
  bool fp16 = false;
  for (const auto& [field, type] : fields) {
    if (type != caffe::FLOAT && type != caffe::FLOAT16) {
      throw UserError(where(net, field), "{}: {} is not supported", field, caffe::Type_Name(type))
          .hint("use FLOAT or FLOAT16, or choose with --precision");
    }
    fp16 = fp16 || type == caffe::FLOAT16;
  }
  return fp16;
}

// Ranks must agree, so the oldest of their cards decides.
bool has_tf32(const JobOptions& options) {
  int64_t capability = card_capability(options.gpus[0]).value_or(kFirstWithTf32AndBf16);
  if (options.ranks) capability = options.ranks->least_of(capability);
  return capability >= kFirstWithTf32AndBf16;
}

}  // namespace

std::vector<int> choose_gpus(const std::string& flag, const caffe::SolverParameter* solver) {
  if (flag == "none") return {};
  if (flag == "auto") return count_cuda_devices() > 0 ? std::vector<int>{0} : std::vector<int>{};
  if (flag == "all") {
    // Where there is none, opening device 0 will say why.
    std::vector<int> gpus(std::max(count_cuda_devices(), 1));
    std::iota(gpus.begin(), gpus.end(), 0);
    return gpus;
  }
  if (!flag.empty()) return parse_gpu_list(flag);
  if (solver == nullptr || !solver->has_solver_mode() || solver->solver_mode() != caffe::SolverParameter::GPU)
    return {};
  if (solver->device_id() < 0) throw UserError(where(*solver, "device_id"), "device_id cannot be negative");
  return {solver->device_id()};
}

Target choose_target(const JobOptions& options, const caffe::NetParameter& net) {
  Target target{.gpu = !options.gpus.empty(), .optimize = options.optimize};
  if (options.precision) {
    target.precision = *options.precision;
  } else if (asks_for_fp16(net)) {
    target.precision = Precision::kFp16;
  } else if (target.gpu) {
    target.precision = Precision::kTf32;
  }
  // An older card would compute in fp32 anyway, but its convolutions are slow without the workspaces of that plan.
  if (target.gpu && !has_tf32(options) && target.precision == Precision::kTf32) target.precision = Precision::kFp32;
  return target;
}

}  // namespace cortado
