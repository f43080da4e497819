#include "command.h"
#include "cortado/error.h"
#include "deploy/bn_statistics.h"
#include "formats/prototxt/prototxt.h"
#include "job_flags.h"
#include "output_paths.h"
#include "progress_bar.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

void run(const Arguments& arguments) {
  StatisticsOptions options{.weight_files = split_at_commas(arguments.required("weights"))};
  if (arguments.has("iterations")) options.batches = arguments.integer("iterations", 1);
  const std::string& prefix = arguments.required("output");
  const std::string net_path = prefix + ".prototxt", weights_path = prefix + ".caffemodel";
  check_output(net_path, {arguments.required("model")});
  check_output(weights_path, options.weight_files);

  caffe::NetParameter net = read_net(arguments.text("model"));
  JobOptions job = job_options(arguments);
  job.log = false;
  job.seed = 0;
  {
    ProgressBar bar;
    options.progress = std::ref(bar);
    write_weights(weights_path, fold_bn_statistics(net, job, options));
  }
  write_net(net_path, net);
  fmt::print("Wrote {} and {}\n", net_path, weights_path);
}

const RegisterCommand kComputeBnStatistics(
    {.name = "compute_bn_statistics",
     .summary = "Fold the training set's statistics into SegNet's BN layers",
     .usage = "--model=FILE --weights=FILE --output=PREFIX [--iterations=N] [FLAGS]",
     .details =
         "Writes PREFIX.caffemodel, and PREFIX.prototxt with the BN layers in INFERENCE mode, for test, predict\n"
         "and export.",
     .flags = with_job_flags({{"model", "FILE", "The training file"},
                              {"weights", "A[,B]", "The trained weights"},
                              {"output", "PREFIX", "The path of the two files, less their endings"},
                              {"iterations", "N", "How many batches to average over (default: the whole set)"}}),
     .run = run});

}  // namespace
}  // namespace cortado
