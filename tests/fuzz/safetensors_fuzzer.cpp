// Any bytes are either refused with a UserError, or give blobs whose values fill their shapes and were in the file.
#include "cortado/error.h"
#include "formats/weights/safetensors.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    size_t values = 0;
    for (const auto& layer : cortado::parse_safetensors({reinterpret_cast<const char*>(data), size}, "input").layers) {
      for (const cortado::StoredBlob& blob : layer.blobs) {
        CORTADO_ASSERT(blob.shape.count() == static_cast<int64_t>(blob.data.size()));
        values += blob.data.size();
      }
    }
    CORTADO_ASSERT(values <= size);
  } catch (const cortado::UserError& error) {
    CORTADO_ASSERT(error.where().file == "input");
  }
  return 0;
}
