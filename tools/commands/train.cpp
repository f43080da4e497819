#include <glog/logging.h>

#include "command.h"
#include "job_flags.h"
#include "proto/caffe.pb.h"
#include "solver/solver.h"
#include "solver/solver_settings.h"

namespace cortado {
namespace {

Request signal_effect(const Arguments& arguments, const std::string& flag) {
  const std::string& effect = arguments.one_of(flag, {"stop", "snapshot", "none"});
  return effect == "stop" ? Request::kStop : effect == "snapshot" ? Request::kSnapshot : Request::kNone;
}

SolverStart solver_start(const Arguments& arguments) {
  SolverStart start{arguments.list("weights"), arguments.text("snapshot"), arguments.is_on("resume")};
  if (!start.snapshot.empty() && !start.weights.empty()) {
    throw UserError("--snapshot and --weights cannot be used together")
        .hint("--snapshot goes on with a run; --weights starts a new one from a model");
  }
  if (!start.snapshot.empty() && start.resume) {
    throw UserError("--snapshot and --resume cannot be used together")
        .hint("--resume finds the newest snapshot itself");
  }
  return start;
}

void run(const Arguments& arguments) {
  const Request on_interrupt = signal_effect(arguments, "sigint_effect");
  const Request on_hangup = signal_effect(arguments, "sighup_effect");
  const SolverStart start = solver_start(arguments);
  const caffe::SolverParameter settings = load_solver(arguments.required("solver"));
  const JobOptions options = job_options(arguments, &settings);
  log_devices(options);

  Solver solver(settings, options, start);
  SignalWatch signals(on_interrupt, on_hangup);
  solver.set_requests([&] { return signals.take(); });
  LOG(INFO) << "Starting Optimization";
  solver.solve();
  LOG(INFO) << "Optimization Done.";
}

const RegisterCommand kTrain(
    {.name = "train",
     .summary = "Train a net, or go on with a run",
     .usage = "--solver=FILE [--weights=FILE | --snapshot=FILE] [--resume] [FLAGS]",
     .details = "SIGINT and SIGTERM write a snapshot and stop. A resumed run ends with the weights of an unbroken one.",
     .flags = with_job_flags({{"solver", "FILE", "The solver's prototxt"},
                              {"weights", "A[,B]", "Start from these models, matched by layer name"},
                              {"snapshot", "FILE", "Go on from this .solverstate"},
                              {"resume", "", "Go on from the newest good snapshot, or start afresh if there is none"},
                              {"sigint_effect", "EFFECT", "What Ctrl-C does: stop, snapshot or none", "stop"},
                              {"sighup_effect", "EFFECT", "What SIGHUP does: stop, snapshot or none", "snapshot"}}),
     .run = run});

}  // namespace
}  // namespace cortado
