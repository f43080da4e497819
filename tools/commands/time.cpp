#include <glog/logging.h>

#include "command.h"
#include "formats/prototxt/prototxt.h"
#include "job/recipes.h"
#include "job/weights.h"
#include "job_flags.h"
#include "measure/timing.h"
#include "proto/caffe.pb.h"
#include "report/memory/memory_advice.h"
#include "solver/loss_scale.h"
#include "solver/solver_settings.h"
#include "solver/training_job.h"
#include "solver/training_step.h"

namespace cortado {
namespace {

void start_with_fillers(Job& job, const Net& net, const JobDescription& description) {
  start_or_advise(description, [&] { job.start(); });
  fill_weights(net, job.engine());
}

void time_model(const Arguments& arguments, int iterations) {
  const bool training = arguments.one_of("phase", {"TRAIN", "TEST"}) == "TRAIN";
  const caffe::NetParameter definition = read_net(arguments.required("model"));
  const JobOptions options = job_options(arguments);
  log_devices(options);
  Job job(options, choose_target(options, definition));
  NetOptions net_options = job.net_options(training);
  net_options.pad_graphs = true;
  NetRunner& runner = job.add_net(definition, net_options);
  const int kind = runner.add_pass("gradient", gradient_pass());
  start_with_fillers(job, runner.net(), JobDescription(definition, training, options).with_backward());
  time_pass(job, runner, kind, {}, iterations);
}

void time_solver(const Arguments& arguments, int iterations) {
  if (arguments.one_of("phase", {"TRAIN", "TEST"}) == "TEST") {
    throw UserError("--solver times a training step, so the phase cannot be TEST").hint("use --model");
  }
  caffe::SolverParameter solver = load_solver(arguments.text("solver"), arguments.all("set"));
  keep_only_the_step(solver);
  const JobOptions options = job_options(arguments, &solver);
  log_devices(options);
  TrainingJob training(solver, options);
  Job& job = training.job();
  start_with_fillers(job, training.train().runner->net(), {solver, options});
  if (has_loss_scale(job.engine())) write_loss_scale(job.engine(), {});
  // At a rate of 0 the step does all its work, and the weights stay fit for the next.
  const StepNumbers numbers;
  time_pass(job, *training.train().runner, training.train().update, numbers.as_inputs(), iterations);
}

void run(const Arguments& arguments) {
  const int iterations = static_cast<int>(arguments.integer("iterations", 1));
  if (arguments.has("solver") && !arguments.has("model")) return time_solver(arguments, iterations);
  if (arguments.has("solver")) LOG(WARNING) << "--solver has no effect beside --model, as in Caffe";
  time_model(arguments, iterations);
}

const RegisterCommand kTime(
    {.name = "time",
     .summary = "Time a net's layers and the kernels that they become",
     .usage = "--model=FILE | --solver=FILE [--iterations=N] [FLAGS]",
     .details = "Layers are fused, so a kernel's time counts for one of its layers, and the others show 0.",
     .flags = with_job_flags({{"model", "FILE", "Time this net's forward and backward pass"},
                              {"solver", "FILE", "Time this solver's whole step, with the update"},
                              {"phase", "TRAIN|TEST", "The phase of --model", "TRAIN"},
                              {"iterations", "N", "How many passes to time", "50"}}),
     .run = run});

}  // namespace
}  // namespace cortado
