#include <glog/logging.h>

#include <cmath>

#include "command.h"
#include "formats/lists.h"
#include "formats/prototxt/prototxt.h"
#include "job/inspection.h"
#include "job/recipes.h"
#include "job/scoring.h"
#include "job/weights.h"
#include "job_flags.h"
#include "measure/confusion.h"
#include "proto/caffe.pb.h"
#include "report/memory/memory_advice.h"
#include "solver/health/divergence.h"

namespace cortado {
namespace {

void log_batch(const Net& net, int number, PendingPass& pass) {
  for (const NetOutput& output : net.outputs()) {
    for (const float value : pass.output(blob_output(output.blob))) {
      LOG(INFO) << "Batch " << number << ", " << output.name << " = " << value;
    }
  }
}

std::optional<Confusion> confusion_if_wanted(const Arguments& arguments, const Net& net) {
  if (!arguments.is_on("confusion") && !arguments.is_on("per_class")) {
    if (arguments.has("labels")) throw UserError("--labels needs --confusion or --per_class");
    return std::nullopt;
  }
  return Confusion(net,
                   arguments.has("labels") ? read_label_names(arguments.text("labels")) : std::vector<std::string>());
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
  std::optional<Confusion> confusion = confusion_if_wanted(arguments, net);
  const int kind = runner.add_pass("score", confusion ? confusion->counting(scoring_pass()) : scoring_pass());
  std::optional<int> first_bad_batch;
  ScoringOptions scoring{.passes = iterations, .on_pass = [&](int number, PendingPass& pass) {
                           log_batch(net, number, pass);
                           if (confusion) confusion->add(pass);
                           if (!first_bad_batch && !std::isfinite(pass.output(kLossOutput)[0]))
                             first_bad_batch = number;
                         }};
  if (net.debug_info()) scoring.inspect = runner.add_pass("inspect", inspecting_pass(/*backward=*/false));
  check_weight_files(weights);
  start_or_advise({definition, /*training=*/false, options}, [&] { job.start(); });
  initialize_weights(job, weights);

  LOG(INFO) << "Running for " << iterations << " iterations.";
  const NetRunner::Cursor start = runner.cursor();
  const Scores means = score(runner, kind, scoring).value();
  LOG(INFO) << "Loss: " << means.loss;
  for (const std::string& line : describe_outputs(net, means)) LOG(INFO) << line;
  if (confusion && arguments.is_on("confusion")) fmt::print("{}", confusion->matrix());
  if (confusion && arguments.is_on("per_class")) fmt::print("{}", confusion->per_class());
  if (first_bad_batch) throw explain_bad_test_loss(runner, start, *first_bad_batch);
}

const RegisterCommand kTest(
    {.name = "test",
     .summary = "Score a model: the means of its TEST net's outputs",
     .usage = "--model=FILE --weights=FILE [--iterations=N] [FLAGS]",
     .flags = with_job_flags({{"model", "FILE", "The net's prototxt"},
                              {"weights", "A[,B]", "The trained weights"},
                              {"iterations", "N", "How many batches to score", "50"},
                              {"confusion", "", "Print the confusion matrix"},
                              {"per_class", "", "Print each class's accuracy and IoU, and their means"},
                              {"labels", "FILE", "The classes' names for those, one on each line"}}),
     .run = run});

}  // namespace
}  // namespace cortado
