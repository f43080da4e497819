// Imports and runs many small models in one process, for run.py. Each FOLDER has a model.onnx and input0.npy,
// input1.npy and so on. It gets output0.npy and so on, or else a file `refused` or `failed` with the message.
#include <fstream>

#include "cortado/api.h"
#include "formats/npy.h"
#include "formats/prototxt/compact.h"
#include "importer/import.h"

namespace {

using namespace cortado;

void run(const importer::ImportedModel& model, const std::string& folder) {
  std::ofstream(folder + "/net.prototxt") << to_compact_prototxt(model.net);
  api::Net net(folder + "/net.prototxt", "");
  for (const StoredLayer& layer : model.weights.layers) {
    std::vector<api::Tensor> blobs;
    for (const StoredBlob& blob : layer.blobs) blobs.push_back({blob.shape, blob.data});
    net.set_weights(layer.name, blobs);
  }
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const StoredBlob input = read_npy(fmt::format("{}/input{}.npy", folder, i));
    net.set_input(model.inputs[i].name, {input.shape, input.data});
  }
  net.forward();
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    const api::Tensor output = net.blob(model.outputs[i].name);
    write_npy(fmt::format("{}/output{}.npy", folder, i), {.shape = output.shape, .data = output.values});
  }
}

}  // namespace

int main(int argc, char** argv) {
  api::set_log(api::Log::kWarnings);
  for (int i = 1; i < argc; ++i) {
    const std::string folder = argv[i];
    std::string verdict = "/refused";
    try {
      const importer::ImportedModel model = importer::import_onnx(folder + "/model.onnx");
      verdict = "/failed";
      run(model, folder);
    } catch (const UserError& error) {
      std::ofstream(folder + verdict) << error.message();
    }
  }
  return 0;
}
