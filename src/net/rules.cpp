#include "net/rules.h"

#include <algorithm>

#include "formats/source_map.h"
#include "proto/caffe.pb.h"

namespace cortado {

bool is_included(const caffe::LayerParameter& layer, const caffe::NetState& state) {
  if (layer.include_size() > 0 && layer.exclude_size() > 0) {
    throw UserError(where(layer, "exclude"), "layer '{}' has both include and exclude rules", layer.name())
        .hint("keep one kind; a rule can hold both stage and not_stage");
  }
  const auto present = [&](const std::string& stage) {
    return std::find(state.stage().begin(), state.stage().end(), stage) != state.stage().end();
  };
  const auto matches = [&](const caffe::NetStateRule& rule) {
    return (!rule.has_phase() || rule.phase() == state.phase()) &&
           (!rule.has_min_level() || rule.min_level() <= state.level()) &&
           (!rule.has_max_level() || state.level() <= rule.max_level()) &&
           std::all_of(rule.stage().begin(), rule.stage().end(), present) &&
           std::none_of(rule.not_stage().begin(), rule.not_stage().end(), present);
  };
  if (layer.include_size() > 0) return std::any_of(layer.include().begin(), layer.include().end(), matches);
  return std::none_of(layer.exclude().begin(), layer.exclude().end(), matches);
}

}  // namespace cortado
