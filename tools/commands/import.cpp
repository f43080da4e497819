#include "importer/import.h"

#include <glog/logging.h>

#include "base/atomic_file.h"
#include "command.h"
#include "formats/prototxt/compact.h"
#include "formats/prototxt/prototxt.h"
#include "job_flags.h"
#include "net/net.h"
#include "output_paths.h"

namespace cortado {
namespace {

// Reads the text back and sets the net up, so that no file is written that other commands would refuse.
void check_net(const std::string& text, const importer::ImportedModel& model, const std::string& source) {
  try {
    const Net net(parse_net(text, "the net"), {.training = false, .log = false});
    for (const importer::Port& output : model.outputs) {
      const Shape& shape = net.blobs()[net.find_blob(output.name)].shape;
      if (shape == output.shape) continue;
      throw UserError("output '{}' would be {}, and not {}", output.name, shape.to_string(), output.shape.to_string());
    }
  } catch (const UserError& error) {
    throw UserError(Location{source}, "Cortado's layers cannot compute this model: {}", error.message());
  }
}

void run(const Arguments& arguments) {
  const std::string &source = arguments.required("model"), &prefix = arguments.required("output");
  if (prefix.ends_with('/') || prefix.ends_with(".prototxt") || prefix.ends_with(".caffemodel")) {
    throw UserError("--output is the start of two files' names, and cannot be '{}'", prefix)
        .hint("--output=nets/resnet writes nets/resnet.prototxt and nets/resnet.caffemodel");
  }
  const std::string net_path = prefix + ".prototxt", weights_path = prefix + ".caffemodel";
  check_output(net_path, {source});
  check_output(weights_path, {source});

  const importer::ImportedModel model =
      importer::import_onnx(source, {.shapes = parse_shapes(arguments.list("shape"))});
  const std::string text = fmt::format("{}\n{}", importer::kFirstWordsOfNet, to_compact_prototxt(model.net));
  check_net(text, model, source);
  for (const std::string& warning : model.warnings) LOG(WARNING) << warning;

  // A full disk must not leave a new net beside old weights.
  AtomicFile net_file(net_path);
  net_file.write(text);
  write_weights(weights_path, model.weights);
  net_file.commit();

  for (const importer::Port& port : model.inputs) fmt::print("Input '{}': {}\n", port.name, port.shape.to_string());
  for (const importer::Port& port : model.outputs) fmt::print("Output '{}': {}\n", port.name, port.shape.to_string());
  fmt::print("Wrote {}, with {} layers and a {} batch size, and {}\n", net_path, model.net.layer_size(),
             model.batch_is_free ? "free" : "fixed", weights_path);
}

const RegisterCommand kImport(
    {.name = "import",
     .summary = "Turn an ONNX model into a net and its weights",
     .usage = "--model=FILE.onnx --output=PREFIX [FLAGS]",
     .details = "It writes PREFIX.prototxt and PREFIX.caffemodel. The net takes what the model took, under the same\n"
                "names and with any batch size, and can be trained.",
     .flags = {{"model", "FILE", "The ONNX model; its external data must be in the same folder"},
               {"output", "PREFIX", "The start of the two files' names"},
               {"shape", "NAME:SIZES[,...]", "Sizes for inputs that the model leaves open, as in input:1x3x512x512"}},
     .run = run});

}  // namespace
}  // namespace cortado
