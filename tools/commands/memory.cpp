#include <nlohmann/json.hpp>

#include "base/byte_size.h"
#include "command.h"
#include "formats/prototxt.h"
#include "job_flags.h"
#include "proto/caffe.pb.h"
#include "report/job_description.h"
#include "solver/solver_settings.h"

namespace cortado {
namespace {

nlohmann::json describe(const Net& net) {
  nlohmann::json blobs = nlohmann::json::object();
  for (const Blob& blob : net.blobs()) {
    if (!blob.name.empty()) blobs[blob.name] = blob.shape.dims();
  }
  return {{"phase", net.training() ? "TRAIN" : "TEST"},
          {"memory_required_for_data", net.memory_required_for_data()},
          {"parameters", net.parameter_count()},
          {"blobs", std::move(blobs)}};
}

JobDescription describe_job(const Arguments& arguments) {
  if (arguments.has("solver") == arguments.has("model")) throw UserError("give either --solver or --model");
  if (arguments.has("model")) {
    const bool training = arguments.one_of("phase", {"TRAIN", "TEST"}) == "TRAIN";
    return {read_net(arguments.text("model")), training, job_options(arguments)};
  }
  const caffe::SolverParameter solver = load_solver(arguments.text("solver"));
  return {solver, job_options(arguments, &solver)};
}

void run(const Arguments& arguments) {
  const std::shared_ptr<Job> job = describe_job(arguments).set_up();
  const JobPlan plan = job->plan();
  if (arguments.is_on("program")) {
    for (const Plan& part : plan.plans) fmt::print("{}:\n{}\n", part.program.name, to_string(part.program));
  }
  int64_t peak_live_bytes = 0;
  for (const Plan& part : plan.plans) peak_live_bytes = std::max(peak_live_bytes, part.peak_live_bytes);
  if (!arguments.is_on("json")) return fmt::print("Total: {}\n", format_bytes(plan.total_bytes()));
  nlohmann::json report = {
      {"total_bytes", plan.total_bytes()}, {"arena_bytes", plan.arena_bytes}, {"peak_live_bytes", peak_live_bytes}};
  for (const auto& runner : job->runners()) report["nets"].push_back(describe(runner->net()));
  fmt::print("{}\n", report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

const RegisterCommand kMemory({.name = "memory",
                               .summary = "Tell how much memory a job needs, without running it",
                               .usage = "--solver=FILE | --model=FILE [--phase=TRAIN|TEST] [--json] [FLAGS]",
                               .flags = with_job_flags({{"solver", "FILE", "The solver, with all its nets"},
                                                        {"model", "FILE", "One net"},
                                                        {"phase", "TRAIN|TEST", "TRAIN includes the backward pass",
                                                         "TRAIN"},
                                                        shape_flag(),
                                                        {"program", "", "Print the compiled steps"},
                                                        {"json", "", "Print JSON, with every blob's shape"}}),
                               .run = run});

}  // namespace
}  // namespace cortado
