// Any bytes are either refused with a UserError, or give blobs whose values fill their shapes.
#include "cortado/error.h"
#include "formats/npy.h"
#include "formats/weights/model_file.h"
#include "formats/weights/solver_state.h"

namespace {

void check_filled(const std::vector<cortado::StoredBlob>& blobs) {
  for (const cortado::StoredBlob& blob : blobs) {
    CORTADO_ASSERT(blob.shape.count() == static_cast<int64_t>(blob.data.size()));
    CORTADO_ASSERT(blob.diff.empty() || blob.diff.size() == blob.data.size());
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  try {
    for (const cortado::StoredLayer& layer : cortado::parse_weights(bytes, "input").layers) check_filled(layer.blobs);
  } catch (const cortado::UserError& error) {
    CORTADO_ASSERT(error.where().file == "input");
  }
  try {
    check_filled(cortado::parse_solver_state(bytes, "input").history);
  } catch (const cortado::UserError& error) {
    CORTADO_ASSERT(error.where().file == "input");
  }
  try {
    check_filled({cortado::parse_npy(bytes, "input")});
  } catch (const cortado::UserError& error) {
    CORTADO_ASSERT(error.where().file == "input");
  }
  return 0;
}
