#include "onnx/export.h"

#include <glog/logging.h>

#include "base/atomic_file.h"
#include "command.h"
#include "deploy/bn_statistics.h"
#include "deploy_flags.h"
#include "formats/prototxt/prototxt.h"
#include "job/weight_warnings.h"
#include "job_flags.h"
#include "output_paths.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

void write_prototxt(const Arguments& arguments, const DeployNet& net, const std::string& path) {
  if (arguments.is_on("expose_state")) throw UserError("--expose_state is for ONNX models only");
  // The file needs no weights, but those that are given must fit it.
  const std::unique_ptr<Net> checked = net.make_net();
  if (arguments.has("weights")) {
    load_model(net, arguments.list("weights"));
  } else {
    warn_of_batch_statistics(*checked);
    warn_of_batch_statistics_in_test(*checked);
  }
  write_file_atomically(path, to_deploy_prototxt(net));
  for (const NetInput& input : net.inputs) {
    const std::string steps = input.describe_steps();
    fmt::print("Input '{}': {}{}{}\n", input.name, input.shape.to_string(),
               steps.empty() ? "" : "; a program that feeds it must first ", steps);
  }
}

void write_onnx(const Arguments& arguments, const DeployNet& net, const std::string& path) {
  LOG_IF(WARNING, !arguments.has("weights")) << "No --weights were given, so the model has its fillers' values.";
  onnx::ExportedModel model =
      onnx::export_model(load_model(net, arguments.list("weights")), {.expose_state = arguments.is_on("expose_state")});
  const std::string ports = onnx::describe_ports(model);
  onnx::write_model(path, std::move(model));
  fmt::print("{}", ports);
}

void run(const Arguments& arguments) {
  const std::string& path = arguments.required("output");
  const bool as_prototxt = path.ends_with(".prototxt");
  if (!as_prototxt && !path.ends_with(".onnx")) throw UserError("--output must end in .onnx or .prototxt");
  check_output(path, {arguments.required("model")});

  DeployOptions options = deploy_options(arguments, net_choices(arguments));
  options.mean_is_optional = !as_prototxt && !arguments.has("weights") && !arguments.has("mean_file");
  const DeployNet net = derive_deploy_net(read_net(arguments.text("model")), options);
  (as_prototxt ? write_prototxt : write_onnx)(arguments, net, path);
  for (const NetInput& input : net.inputs) {
    const std::string steps = input.describe_decoding();
    if (!steps.empty()) fmt::print("To make an image file fit '{}', {}\n", input.name, steps);
  }
  fmt::print("Wrote {}\n", path);
}

const RegisterCommand kExport(
    {.name = "export",
     .summary = "Write a model as ONNX, or a training file as a deploy file",
     .usage = "--model=FILE [--weights=FILE] --output=FILE.onnx|FILE.prototxt [FLAGS]",
     .details = "An ONNX model has a free batch axis, and holds the crop, the mean and the scale of the TEST net.",
     .flags = with_deploy_flags({{"model", "FILE", "A training file or a deploy file"},
                                 {"weights", "A[,B]", "The trained weights; without them, the fillers' values"},
                                 {"output", "FILE", "Its ending chooses the format"},
                                 {"expose_state", "", "Make the state of LSTM and RNN layers inputs and outputs"},
                                 {"batch_size", "N", "Replaces the batch size of a deploy file that is written"},
                                 {"level", "N", "The level that the layers' rules see"},
                                 {"stage", "A[,B]", "The stages that the layers' rules see"}}),
     .run = run});

}  // namespace
}  // namespace cortado
