#include <map>

#include "base/suggest.h"
#include "formats/prototxt/forks.h"
#include "formats/prototxt/source_map.h"
#include "layers/builtin.h"

namespace cortado {
namespace {

std::map<std::string, LayerFactory>& factories() {
  static std::map<std::string, LayerFactory> by_type;
  return by_type;
}

}  // namespace

bool register_layer(const std::string& type, LayerFactory factory) {
  CORTADO_ASSERT(factories().emplace(type, std::move(factory)).second);
  return true;
}

void replace_layer(const std::string& type, LayerFactory factory) { factories()[type] = std::move(factory); }

std::unique_ptr<Layer> make_layer(const LayerParameter& layer) {
  const auto found = factories().find(layer.type());
  if (found != factories().end()) return found->second(layer);

  const Location place = where(layer, "type");
  if (layer.type().empty()) throw UserError(place, "it has no type");
  if (const std::string_view fork = fork_of_layer(layer.type()); !fork.empty()) {
    throw UserError(place, "the type '{}' belongs to {}, and Cortado does not have it", layer.type(), fork)
        .hint("a plug-in can add a layer type");
  }
  const std::string spelling = did_you_mean(layer.type(), layer_types());
  throw UserError(place, "unknown layer type '{}'", layer.type())
      .hint(spelling.empty() ? "if it comes from a fork of Caffe, a plug-in can add it: see --plugin" : spelling);
}

std::vector<std::string> layer_types() {
  std::vector<std::string> types;
  for (const auto& entry : factories()) types.push_back(entry.first);
  return types;
}

}  // namespace cortado
