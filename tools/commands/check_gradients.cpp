#include <cstdio>

#include "backends/backend.h"
#include "command.h"
#include "formats/prototxt/prototxt.h"
#include "job/job.h"
#include "job_flags.h"
#include "measure/gradient_check.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

std::string verdict(const GradientFinding& found) {
  if (!found.has_gradient) return "has no gradient";
  if (found.failed > 0) {
    return fmt::format("WRONG at {} of {} elements; element {} has {:g}, but finite differences give {:g}",
                       found.failed, found.failed + found.agreed + found.inconclusive, found.element, found.computed,
                       found.estimated);
  }
  if (found.agreed == 0) return "inconclusive";
  const std::string skipped = found.inconclusive > 0 ? fmt::format(", {} inconclusive", found.inconclusive) : "";
  return fmt::format("ok at {} elements{}", found.agreed, skipped);
}

double positive(const Arguments& arguments, const std::string& flag) {
  const double value = arguments.number(flag);
  if (!(value > 0)) throw UserError("--{} must be more than 0", flag);
  return value;
}

void run(const Arguments& arguments) {
  const caffe::NetParameter definition = read_net(arguments.required("model"));
  JobOptions options = job_options(arguments);
  if (options.precision.value_or(Precision::kFp32) != Precision::kFp32) {
    throw UserError("finite differences need --precision=fp32");
  }
  options.seed = arguments.integer("seed", 0);
  options.log = false;
  const GradientCheckOptions check{.target = {.gpu = !options.gpus.empty(), .optimize = options.optimize},
                                   .samples = static_cast<int>(arguments.integer("samples", 1)),
                                   .step = positive(arguments, "step"),
                                   .tolerance = positive(arguments, "tolerance")};
  const bool training = arguments.one_of("phase", {"TRAIN", "TEST"}) == "TRAIN";
  const auto backend = options.gpus.empty() ? make_cpu_backend() : make_cuda_backend(options.gpus[0]);

  int right = 0, unknown = 0;
  std::vector<std::string> wrong;
  check_gradients(definition, Job(options, check.target).net_options(training), *backend, check,
                  [&](const GradientFinding& found) {
                    const std::string tensor =
                        found.is_param ? fmt::format("blob {}", found.index) : fmt::format("bottom '{}'", found.name);
                    fmt::print("{} ({}), {}: {}\n", found.layer, found.type, tensor, verdict(found));
                    std::fflush(stdout);
                    if (found.failed > 0) {
                      wrong.push_back(found.layer);
                    } else if (found.has_gradient) {
                      ++(found.agreed > 0 ? right : unknown);
                    }
                  });
  fmt::print("{} gradients ok, {} wrong, {} inconclusive\n", right, wrong.size(), unknown);
  if (!wrong.empty()) throw UserError("layer '{}' has a wrong gradient", wrong.front());
}

const RegisterCommand kCheckGradients(
    {.name = "check_gradients",
     .summary = "Compare each layer's gradients with finite differences",
     .usage = "--model=FILE [FLAGS]",
     .details = "Each layer runs some fifty times, so a small --batch_size saves time.",
     .flags = with_job_flags({{"model", "FILE", "The net"},
                              {"phase", "TRAIN|TEST", "The net's phase", "TRAIN"},
                              shape_flag(),
                              {"samples", "N", "Elements to try in each bottom and weight blob", "8"},
                              {"step", "X", "The step, as a share of the tensor's typical size", "0.01"},
                              {"tolerance", "X", "The error allowed, as a share of the gradient's size", "0.01"},
                              {"seed", "N", "Decides the inputs, the weights and the elements", "1"}}),
     .run = run});

}  // namespace
}  // namespace cortado
