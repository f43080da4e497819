#include "zoo/zoo.h"

#include "base/atomic_file.h"
#include "command.h"
#include "cortado/error.h"
#include "formats/prototxt/compact.h"

namespace cortado {
namespace {

std::string list_of_architectures() {
  std::string text;
  for (const std::string& name : zoo::architectures()) text += name + "\n";
  return text;
}

std::string net_of(const Arguments& arguments) {
  const bool by_timm = arguments.one_of("names", {"timm", "transformers"}) == "timm";
  return to_compact_prototxt(zoo::make_net(
      {.architecture = arguments.positional(0),
       .classes = static_cast<int>(arguments.integer("classes", 1)),
       .image_size = arguments.has("image_size") ? static_cast<int>(arguments.integer("image_size", 1)) : 0,
       .drop_path = static_cast<float>(arguments.number("drop_path")),
       .naming = by_timm ? zoo::Naming::kTimm : zoo::Naming::kTransformers}));
}

void run(const Arguments& arguments) {
  if (arguments.positional().empty()) {
    for (const char* flag : {"classes", "image_size", "drop_path", "names", "output"}) {
      if (arguments.has(flag))
        throw UserError("--{} needs an architecture", flag).hint("'cortado zoo' alone lists them");
    }
    return fmt::print("{}", list_of_architectures());
  }
  const std::string text = net_of(arguments);
  if (!arguments.has("output")) return fmt::print("{}", text);
  const std::string& output = arguments.text("output");
  if (!output.ends_with(".prototxt"))
    throw UserError("the output is a net, but '{}' does not end in .prototxt", output);
  write_file_atomically(output, text);
}

const RegisterCommand kZoo(
    {.name = "zoo",
     .summary = "Write the net of a ResNet, a ConvNeXt or a ViT",
     .usage = "[ARCHITECTURE] [--classes=N] [--output=FILE.prototxt] [FLAGS]",
     .details = "Its layers have the names of the published weights. Without an architecture, it lists them.",
     .flags = {{"classes", "N", "The outputs of the head", "1000"},
               {"image_size", "N", "The input's height and width, if not the architecture's own"},
               {"drop_path", "RATIO", "The last block's chance of being dropped in training", "0"},
               {"names", "timm|transformers", "The library whose parameter names the layers follow", "timm"},
               {"output", "FILE.prototxt", "Write here, not to standard output"}},
     .most_positional = 1,
     .run = run});

}  // namespace
}  // namespace cortado
