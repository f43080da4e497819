// Any bytes are either refused with a UserError, or give a net that is wired up, and weights that fill their shapes.
#include <set>

#include "cortado/error.h"
#include "importer/import.h"

namespace {

// No external data is found in a folder that does not exist.
constexpr const char* kFile = "no such folder/input";

void check(const cortado::importer::ImportedModel& model) {
  std::set<std::string> names, tops;
  for (const caffe::LayerParameter& layer : model.net.layer()) {
    for (const std::string& bottom : layer.bottom()) CORTADO_ASSERT(tops.contains(bottom));
    for (const std::string& top : layer.top()) CORTADO_ASSERT(tops.insert(top).second);
    CORTADO_ASSERT(names.insert(layer.name()).second);
  }
  for (const auto& output : model.outputs) CORTADO_ASSERT(tops.contains(output.name));
  for (const cortado::StoredLayer& layer : model.weights.layers) {
    for (const auto& blob : layer.blobs) CORTADO_ASSERT(blob.shape.count() == static_cast<int64_t>(blob.data.size()));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    check(cortado::importer::import_onnx_bytes({reinterpret_cast<const char*>(data), size}, kFile));
  } catch (const cortado::UserError& error) {
    CORTADO_ASSERT(error.where().file == kFile);
  }
  return 0;
}
