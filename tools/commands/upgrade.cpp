#include "formats/prototxt/upgrade.h"

#include <glog/logging.h>

#include <utility>

#include "base/atomic_file.h"
#include "base/input_file.h"
#include "command.h"
#include "cortado/error.h"
#include "formats/file_kind.h"
#include "formats/prototxt/prototxt.h"
#include "formats/weights/model_file.h"
#include "formats/weights/model_seal.h"
#include "formats/weights/safetensors.h"
#include "proto/caffe.pb.h"

namespace cortado {
namespace {

void upgrade_net_text(const Arguments& arguments) {
  write_net(arguments.positional(1), read_net(arguments.positional(0)));
  LOG(INFO) << "Wrote upgraded NetParameter text proto to " << arguments.positional(1);
}

void upgrade_solver_text(const Arguments& arguments) {
  write_solver(arguments.positional(1), read_solver(arguments.positional(0)));
  LOG(INFO) << "Wrote upgraded SolverParameter text proto to " << arguments.positional(1);
}

void upgrade_net_binary(const Arguments& arguments) {
  const std::string& path = arguments.positional(0);
  if (is_safetensors(read_file_start(path, kContentSampleBytes), path)) {
    throw UserError(Location{path}, "this is a safetensors file, which has no old form to upgrade");
  }
  // Reading the weights first gives a damaged file its proper message.
  if (read_weights(path).format == FileFormat::kHdf5) {
    throw UserError(Location{path}, "this model is in HDF5, which has no old form to upgrade");
  }
  caffe::NetParameter net;
  if (!net.ParseFromString(read_file(path))) {
    throw UserError(Location{path}, "the options of its layers are not BVLC Caffe's, or the file is over 2 GiB")
        .hint("--weights takes the file as it is");
  }
  try {
    upgrade_net(net);
  } catch (const UserError& error) {
    throw error.at({path});
  }
  write_file_atomically(arguments.positional(1), serialize_model(std::move(net)));
  LOG(INFO) << "Wrote upgraded NetParameter binary proto to " << arguments.positional(1);
}

Command upgrade_command(std::string name, std::string summary, void (*run)(const Arguments&)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .usage = "IN OUT",
          .details = "Every command reads the old forms as they are, so this is needed only for other programs.",
          .least_positional = 2,
          .most_positional = 2,
          .run = run};
}

const RegisterCommand kNetText(upgrade_command("upgrade_net_proto_text", "Rewrite an old net file in the modern form",
                                               upgrade_net_text));
const RegisterCommand kNetBinary(upgrade_command("upgrade_net_proto_binary",
                                                 "Rewrite an old .caffemodel in the modern form", upgrade_net_binary));
const RegisterCommand kSolverText(upgrade_command("upgrade_solver_proto_text",
                                                  "Rewrite an old solver file in the modern form",
                                                  upgrade_solver_text));

}  // namespace
}  // namespace cortado
