#include "net/rules.h"

#include <glog/logging.h>

#include <algorithm>

#include "base/suggest.h"
#include "formats/prototxt/source_map.h"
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

void warn_of_unused_stages(const caffe::NetParameter& net, const std::vector<std::string>& stages) {
  std::vector<std::string> named;
  for (const caffe::LayerParameter& layer : net.layer()) {
    for (const caffe::NetStateRule& rule : layer.include_size() > 0 ? layer.include() : layer.exclude()) {
      named.insert(named.end(), rule.stage().begin(), rule.stage().end());
      named.insert(named.end(), rule.not_stage().begin(), rule.not_stage().end());
    }
  }
  for (const std::string& stage : stages) {
    if (std::find(named.begin(), named.end(), stage) != named.end()) continue;
    const std::string hint = did_you_mean(stage, named);
    LOG(WARNING) << "No rule of the net names the stage '" << stage << "', so it changes nothing"
                 << (hint.empty() ? "." : "; " + hint);
  }
}

}  // namespace cortado
