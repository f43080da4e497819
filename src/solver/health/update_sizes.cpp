#include "solver/health/update_sizes.h"

#include <algorithm>
#include <cmath>

#include "net/net.h"
#include "runtime/engine.h"

namespace cortado {
namespace {

constexpr size_t kMostLayers = 7;
constexpr int64_t kMostValues = 4096;

}  // namespace

UpdateSizes::UpdateSizes(const Net& net, Engine& engine) : net_(net), engine_(engine) {
  std::vector<int> learning;
  for (int i = 0; i < std::ssize(net.params()); ++i) {
    const Parameter& param = net.params()[i];
    const bool is_dense = param.shape.rank() > 1 && !net.layers()[param.layer].layer->traits().has_sparse_gradients;
    if (param.lr_mult != 0 && is_dense && engine.has_state(param.key)) learning.push_back(i);
  }
  const size_t count = std::min(learning.size(), kMostLayers);
  for (size_t i = 0; i < count; ++i) {
    params_.push_back(learning[i * (learning.size() - 1) / std::max<size_t>(count - 1, 1)]);
  }
}

void UpdateSizes::begin() {
  before_.clear();
  for (const int param : params_) before_.push_back(engine_.read_state(net_.params()[param].key, kMostValues));
}

std::optional<UpdateSizes::Spread> UpdateSizes::end() const {
  std::vector<Movement> movements;
  for (size_t i = 0; i < params_.size(); ++i) {
    const Parameter& param = net_.params()[params_[i]];
    const std::vector<float> now = engine_.read_state(param.key, kMostValues);
    double size = 0, change = 0;
    for (size_t k = 0; k < now.size(); ++k) {
      const double before = before_[i][k];
      size += before * before;
      change += (now[k] - before) * (now[k] - before);
    }
    if (size > 0 && std::isfinite(size + change)) {
      movements.push_back({net_.layers()[param.layer].name, std::sqrt(change / size)});
    }
  }
  if (movements.empty()) return std::nullopt;
  std::sort(movements.begin(), movements.end(), [](const Movement& a, const Movement& b) { return a.share < b.share; });
  return Spread{movements[movements.size() / 2], movements.back()};
}

}  // namespace cortado
