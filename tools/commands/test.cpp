#include <glog/logging.h>

#include "command.h"
#include "formats/prototxt.h"
#include "job_flags.h"
#include "proto/caffe.pb.h"
#include "solver/inspection.h"
#include "solver/recipes.h"
#include "solver/scoring.h"
#include "solver/weights.h"

namespace cortado {
namespace {

void log_batch(const Net& net, int number, PendingPass& pass) {
  for (const NetOutput& output : net.outputs()) {
    for (const float value : pass.output(blob_output(output.blob))) {
      LOG(INFO) << "Batch " << number << ", " << output.name << " = " << value;
    }
  }
}

void run(const Arguments& arguments) {
  const int iterations = static_cast<int>(arguments.integer("iterations", 1));
  const std::vector<std::string> weights = split_at_commas(arguments.required("weights"));
  const caffe::NetParameter definition = read_net(arguments.required("model"));
  const JobOptions options = job_options(arguments);
  log_devices(options);

  Job job(options, choose_target(options, definition));
  NetOptions net_options = job.net_options(/*training=*/false);
  net_options.pad_graphs = true;
  NetRunner& runner = job.add_net(definition, net_options);
  const Net& net = runner.net();
  const int kind = runner.add_pass("score", scoring_pass());
  ScoringOptions scoring{.passes = iterations,
                         .on_pass = [&](int number, PendingPass& pass) { log_batch(net, number, pass); }};
  if (net.debug_info()) scoring.inspect = runner.add_pass("inspect", inspecting_pass(/*backward=*/false));
  check_weight_files(weights);
  job.start();
  initialize_weights(job, weights);

  LOG(INFO) << "Running for " << iterations << " iterations.";
  const Scores means = score(runner, kind, scoring).value();
  LOG(INFO) << "Loss: " << means.loss;
  for (const std::string& line : describe_outputs(net, means)) LOG(INFO) << line;
}

const RegisterCommand kTest({.name = "test",
                             .summary = "Score a model: the means of its TEST net's outputs",
                             .usage = "--model=FILE --weights=FILE [--iterations=N] [FLAGS]",
                             .flags = with_job_flags({{"model", "FILE", "The net's prototxt"},
                                                      {"weights", "A[,B]", "The trained weights"},
                                                      {"iterations", "N", "How many batches to score", "50"}}),
                             .run = run});

}  // namespace
}  // namespace cortado
