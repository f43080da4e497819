#include "net/record_names.h"

#include <utility>

#include "layers/record_layer.h"

namespace cortado {

std::vector<std::string> class_names_of(const Net& net) {
  std::vector<std::string> found;
  for (const NetLayer& layer : net.layers()) {
    const auto* records = dynamic_cast<const RecordLayer*>(layer.layer.get());
    std::vector<std::string> names = records != nullptr ? records->class_names() : std::vector<std::string>();
    if (names.empty()) continue;
    if (!found.empty() && names != found) return {};
    found = std::move(names);
  }
  return found;
}

std::string image_file_at(const Net& net, int64_t position) {
  for (const NetLayer& layer : net.layers()) {
    const auto* records = dynamic_cast<const RecordLayer*>(layer.layer.get());
    if (records == nullptr) continue;
    if (std::string file = records->file_at(position); !file.empty()) return file;
  }
  return {};
}

}  // namespace cortado
