#include <glog/logging.h>

#include "base/terminal.h"
#include "command.h"
#include "job_flags.h"
#include "proto/caffe.pb.h"
#include "ranks/launch.h"
#include "report/memory/memory_advice.h"
#include "report/runs/run_watch.h"
#include "solver/solver.h"
#include "solver/solver_settings.h"

namespace cortado {
namespace {

Request signal_effect(const Arguments& arguments, const std::string& flag) {
  const std::string& effect = arguments.one_of(flag, {"stop", "snapshot", "none"});
  return effect == "stop" ? Request::kStop : effect == "snapshot" ? Request::kSnapshot : Request::kNone;
}

SolverStart solver_start(const Arguments& arguments) {
  SolverStart start{arguments.list("weights"), arguments.text("snapshot"), arguments.is_on("resume"),
                    /*will_solve=*/true, /*hides_set_up=*/log_goes_to_terminal()};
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

AllReduce chosen_allreduce(const Arguments& arguments) {
  const std::string& name = arguments.one_of("allreduce", {"auto", "nccl", "mpi", "none"});
  if (name == "nccl") return AllReduce::kNccl;
  return name == "mpi" ? AllReduce::kMpi : name == "none" ? AllReduce::kNone : AllReduce::kAuto;
}

void train(const Arguments& arguments, Launch& launch, std::optional<Solver>& solver) {
  const Request on_interrupt = signal_effect(arguments, "sigint_effect");
  const Request on_hangup = signal_effect(arguments, "sighup_effect");
  const SolverStart start = solver_start(arguments);
  const caffe::SolverParameter settings = load_solver(arguments.required("solver"), arguments.all("set"));
  JobOptions options = job_options(arguments, &settings);
  if (launch.needs_own_ranks(options.gpus)) return Launch::run_own_ranks(options.gpus);
  log_devices(options);
  options.ranks = launch.connect(options.gpus, arguments.has("gpu") && arguments.text("gpu") != "auto");

  start_or_advise({settings, options}, [&] { solver.emplace(settings, options, start); });
  const RunWatch watch(*solver, arguments.text("metrics_dir"));
  SignalWatch signals(on_interrupt, on_hangup);
  solver->set_requests([&] { return signals.take(); });
  LOG(INFO) << "Starting Optimization";
  solver->solve();
  LOG(INFO) << "Optimization Done.";
}

void run(const Arguments& arguments) {
  Launch launch(chosen_allreduce(arguments));
  // The solver outlives the handler: its destructor waits for the device, which may be waiting for the other ranks.
  std::optional<Solver> solver;
  try {
    train(arguments, launch, solver);
  } catch (const std::exception& error) {
    launch.fail(error);
    throw;
  }
}

const RegisterCommand kTrain(
    {.name = "train",
     .summary = "Train a net, or go on with a run",
     .usage = "--solver=FILE [--weights=FILE | --snapshot=FILE] [--resume] [FLAGS]",
     .details =
         "SIGINT and SIGTERM write a snapshot and stop. A resumed run ends with the weights of an unbroken one.\n"
         "--gpu=0,1 or --gpu=all trains on several GPUs, and mpirun on several hosts. Each adds a batch.",
     .flags = with_job_flags({{"solver", "FILE", "The solver's prototxt"},
                              {"weights", "A[,B]", "Start from these models, matched by layer name"},
                              {"snapshot", "FILE", "Go on from this .solverstate"},
                              {"resume", "", "Go on from the newest good snapshot, or start afresh if there is none"},
                              {"allreduce", "NAME", "What sums the gradients of several ranks: auto, nccl, mpi or none",
                               "auto"},
                              {"metrics_dir", "DIR", "Write TensorBoard's event files there"},
                              {"sigint_effect", "EFFECT", "What Ctrl-C does: stop, snapshot or none", "stop"},
                              {"sighup_effect", "EFFECT", "What SIGHUP does: stop, snapshot or none", "snapshot"}}),
     .run = run});

}  // namespace
}  // namespace cortado
