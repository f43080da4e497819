#include "solver/health/dead_units.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "proto/caffe.pb.h"
#include "solver/training_step.h"
#include "solver/update_rule.h"

namespace cortado {
namespace {

// A healthy wide layer may leave half of its units idle.
constexpr double kDeadShare = 0.75;
constexpr int64_t kMostValues = 1 << 14, kLeastUnits = 4, kLeastSamples = 16;
constexpr size_t kMostNamed = 4;

bool can_die(const NetLayer& layer) { return layer.layer->traits().activation == LayerTraits::Activation::kRectifier; }

// By layer: whether the gradient of a loss comes through it.
std::vector<bool> find_layers_before_a_loss(const Net& net) {
  std::vector<bool> reached(net.layers().size());
  for (const Blob& blob : net.blobs()) {
    if (blob.loss_weight != 0) reached[blob.producer] = true;
  }
  for (size_t index = reached.size(); index-- > 0;) {
    const NetLayer& layer = net.layers()[index];
    for (size_t i = 0; reached[index] && i < layer.bottoms.size(); ++i) {
      if (layer.propagate_down[i]) reached[net.blobs()[layer.bottoms[i]].producer] = true;
    }
  }
  return reached;
}

// The nearest layer before a ReLU that has parameters, if each of its channels reaches the ReLU apart from the others.
const NetLayer* find_feeding_layer(const Net& net, const NetLayer& relu) {
  const NetLayer* layer = &relu;
  do {
    const auto passes_down = std::find(layer->propagate_down.begin(), layer->propagate_down.end(), false);
    if (layer->bottoms.empty() || passes_down != layer->propagate_down.end()) return nullptr;
    int latest = 0;
    for (const int bottom : layer->bottoms) latest = std::max(latest, net.blobs()[bottom].producer);
    layer = &net.layers()[latest];
  } while (layer->layer->traits().keeps_channels_apart);
  return layer->params.empty() ? nullptr : layer;
}

// The rows of the layer's last blob, if each belongs to one unit: a bias, or weights where there is none. Else 0.
int64_t count_units(const Net& net, const NetLayer& layer) {
  const Shape& blob = layer.params.back().shape;
  const Shape& top = net.blobs()[layer.tops[0]].shape;
  const auto linear = layer.layer->traits().linear;
  if (linear && (blob.rank() == 1 || !linear->transposed)) return blob[0];
  return top.rank() > 1 && blob.count() == top[1] ? top[1] : 0;
}

}  // namespace

DeadUnitWatch::DeadUnitWatch(const caffe::SolverParameter& solver, const Net& net, Engine& engine)
    : solver_(solver), net_(net), engine_(engine) {
  const std::vector<bool> before_a_loss = find_layers_before_a_loss(net);
  for (int index = 0; index < std::ssize(net.layers()); ++index) {
    const NetLayer& relu = net.layers()[index];
    if (!can_die(relu) || !before_a_loss[index]) continue;
    const NetLayer* layer = find_feeding_layer(net, relu);
    const int64_t units = layer != nullptr ? count_units(net, *layer) : 0;
    if (units == 0) continue;
    const Parameter& param = net.params()[layer->params.back().param];
    if (param.lr_mult == 0 || !engine.has_state(history_key(param, 0))) continue;
    const int64_t row_length = param.shape.count() / units;
    probes_.push_back({.relu = index,
                       .param = layer->params.back().param,
                       .units = std::min(units, std::max(kMostValues / row_length, kLeastUnits)),
                       .row_length = row_length,
                       .samples = net.blobs()[relu.tops[0]].shape.count() / units * solver.iter_size()});
  }
}

DeadUnitWatch::Reading DeadUnitWatch::read(const Probe& probe) const {
  const Parameter& param = net_.params()[probe.param];
  const int64_t count = probe.units * probe.row_length;
  const bool decays = solver_.weight_decay() * param.decay_mult != 0;
  return {.weights = decays ? engine_.read_state(param.key, count) : std::vector<float>(count),
          .history = engine_.read_state(history_key(param, 0), count)};
}

void DeadUnitWatch::begin() {
  for (Probe& probe : probes_) probe.before = read(probe);
}

int64_t DeadUnitWatch::count_dead(const Probe& probe, std::span<const float> rates) const {
  const Parameter& param = net_.params()[probe.param];
  const UpdateRule rule(solver_);
  // A dead unit's gradient is only its weight decay, which is taken to change linearly over the window. Its history
  // then ends as kept * the first history + early * the first decay + late * the last decay.
  double kept = 1, early = 0, late = 0;
  int64_t remembered_samples = 0;
  for (size_t i = 0; i < rates.size(); ++i) {
    const UpdateRule::Memory memory = rule.memory(rates[i] * param.lr_mult);
    if (memory.gain == 0) return 0;
    const double along = static_cast<double>(i) / static_cast<double>(rates.size());
    if (kept > 0.01) remembered_samples += probe.samples;
    kept *= memory.keep;
    early = memory.keep * early + memory.gain * (1 - along);
    late = memory.keep * late + memory.gain * along;
  }
  if (remembered_samples < kLeastSamples) return 0;  // a live unit may be off for so few

  const Reading now = read(probe);
  const auto had_no_gradient = [&](int64_t i) {
    const double left = kept * probe.before.history[i];
    const double pulled = early * rule.idle_sample(probe.before.weights[i], param.decay_mult) +
                          late * rule.idle_sample(now.weights[i], param.decay_mult);
    return std::abs(now.history[i] - left - pulled) <= 1e-5 * std::abs(left) + 1e-3 * std::abs(pulled) + 1e-37;
  };
  int64_t dead = 0;
  for (int64_t unit = 0; unit < probe.units; ++unit) {
    int64_t i = 0;
    while (i < probe.row_length && had_no_gradient(unit * probe.row_length + i)) ++i;
    if (i == probe.row_length) ++dead;
  }
  return dead;
}

std::optional<std::string> DeadUnitWatch::end(int iteration, std::span<const float> rates) const {
  std::string named;
  size_t found = 0;
  for (const Probe& probe : probes_) {
    const double share = static_cast<double>(count_dead(probe, rates)) / static_cast<double>(probe.units);
    if (share < kDeadShare || ++found > kMostNamed) continue;
    named += fmt::format("{}{:.0f}% of the units of '{}'", named.empty() ? "" : ", ", 100 * share,
                         net_.layers()[probe.relu].name);
  }
  if (found == 0) return std::nullopt;
  if (found > kMostNamed) named += fmt::format(" and most in {} more layers", found - kMostNamed);
  return fmt::format(
      "ReLUs are dead: {} passed no gradient in the {} iterations up to {}. Try a lower base_lr or a warmup_iter, the "
      "weight_filler \"msra\" with a bias of 0, inputs scaled to about 1, or a negative_slope.",
      named, rates.size(), iteration);
}

}  // namespace cortado
