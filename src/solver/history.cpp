#include "solver/history.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <string>
#include <utility>

#include "proto/caffe.pb.h"
#include "solver/training_step.h"
#include "solver/update_rule.h"

namespace cortado {
namespace {

constexpr const char* kAdvice =
    "it is cut short, or of another net or solver type; --weights starts from the model alone";

using BlobName = std::pair<std::string, int>;  // a layer, and a place among its blobs

// Older states, and Caffe's, name no blobs. Their history follows the order of a binary model, less the tied blobs,
// which the model does not mark. So the names are known if there are none of those. Empty if they are not known.
std::vector<BlobName> names_of_history(const Snapshot& snapshot, size_t slots) {
  std::vector<BlobName> names;
  if (snapshot.state.run) {
    for (const auto& name : snapshot.state.run->history_of()) names.emplace_back(name.layer(), name.index());
  }
  if (names.empty() && snapshot.weights.format == FileFormat::kBinaryProto) {
    for (const StoredLayer& layer : snapshot.weights.layers) {
      for (int i = 0; i < std::ssize(layer.blobs); ++i) names.emplace_back(layer.name, i);
    }
  }
  if (slots * names.size() != snapshot.state.history.size()) names.clear();
  return names;
}

size_t stored_slots(const Snapshot& snapshot, const caffe::SolverParameter& solver) {
  const bool has_weights = snapshot.state.run && snapshot.state.run->history_ends_with_weights();
  return UpdateRule(solver).history_slots() + (has_weights ? 1 : 0);
}

// For each of the net's parameters, its place in a slot of the history, or -1.
std::vector<int> find_places(const Snapshot& snapshot, const Net& net, const caffe::SolverParameter& solver) {
  const size_t slots = stored_slots(snapshot, solver), stored = snapshot.state.history.size();
  const std::vector<BlobName> names = names_of_history(snapshot, slots);
  std::vector<int> places(net.params().size(), -1);
  if (names.empty()) {
    if (stored != slots * places.size()) {
      throw UserError(Location{snapshot.state_path}, "this state has {} history blobs, but {} needs {} for this net",
                      stored, solver.type(), slots * places.size())
          .hint(kAdvice);
    }
    std::iota(places.begin(), places.end(), 0);
    return places;
  }

  std::map<BlobName, int> by_name;
  for (int place = 0; place < std::ssize(names); ++place) by_name.emplace(names[place], place);
  // Any of the layers that tie a blob may have been its first user.
  for (const NetLayer& layer : net.layers()) {
    for (int i = 0; i < std::ssize(layer.params); ++i) {
      const auto found = by_name.find({layer.name, i});
      if (found != by_name.end() && places[layer.params[i].param] < 0) places[layer.params[i].param] = found->second;
    }
  }
  return places;
}

void check_blob(const Snapshot& snapshot, size_t index, const Net& net, const Parameter& param, bool holds_squares,
                const std::string& solver_type) {
  const StoredBlob& blob = snapshot.state.history[index];
  const Location file{snapshot.state_path};
  const auto fits = [&](const NetLayer& layer) {
    return std::ranges::any_of(layer.params, [&](const NetLayer::Use& use) {
      return &net.params()[use.param] == &param && blob.fits(use.shape);
    });
  };
  if (!blob.fits(param.shape) && std::ranges::none_of(net.layers(), fits)) {
    throw UserError(file, "history blob {} is {}, but layer '{}' needs {}", index, blob.shape.to_string(),
                    net.layers()[param.layer].name, param.shape.to_string())
        .hint(kAdvice);
  }
  if (!holds_squares && !all_finite(blob.data)) {
    throw UserError(file, "history blob {} is not finite", index)
        .hint("that run had diverged; resume from an earlier snapshot");
  }
  if (holds_squares && std::ranges::any_of(blob.data, [](float value) { return value < 0; })) {
    throw UserError(file, "history blob {} has negative values, which {} never writes", index, solver_type)
        .hint("it is of another solver type; --weights starts from the model alone");
  }
}

void warn_of_new_layers(const Net& net, const std::vector<int>& places) {
  std::vector<int> layers;
  for (size_t i = 0; i < places.size(); ++i) {
    const int layer = net.params()[i].layer;
    if (places[i] < 0 && (layers.empty() || layers.back() != layer)) layers.push_back(layer);
  }
  if (layers.empty()) return;
  LOG(WARNING) << fmt::format(
      "The snapshot has nothing for layer '{}'{}, so that part of the net starts untrained and without history. Layers "
      "are matched by name: was one renamed?",
      net.layers()[layers[0]].name, layers.size() > 1 ? fmt::format(" and {} more", layers.size() - 1) : "");
}

}  // namespace

bool all_finite(const std::vector<float>& values) {
  // Without an early exit, the loop is vectorised.
  unsigned any_bad = 0;
  for (const float value : values) any_bad |= std::isfinite(value) ? 0U : 1U;
  return any_bad == 0;
}

void capture_history(TrainingJob& training, StoredSolverState& state) {
  const Net& net = training.train().runner->net();
  Engine& engine = training.job().engine();
  for (int slot = 0; slot < UpdateRule(training.solver()).history_slots(); ++slot) {
    for (const Parameter& param : net.params()) {
      const std::string key = history_key(param, slot);
      state.history.push_back(
          {.shape = param.shape,
           .data = engine.has_state(key) ? engine.read_state(key) : std::vector<float>(param.shape.count())});
    }
  }
  if (training.solver().ema_decay() > 0) {
    state.run->set_history_ends_with_weights(true);
    for (const Parameter& param : net.params()) {
      state.history.push_back({.shape = param.shape, .data = engine.read_state(param.key)});
    }
  }
  state.run->set_solver_type(training.solver().type());
  for (const Parameter& param : net.params()) {
    caffe::RunState::BlobName& name = *state.run->add_history_of();
    name.set_layer(net.layers()[param.layer].name);
    name.set_index(param.index);
  }
}

void restore_history(const Snapshot& snapshot, TrainingJob& training) {
  const caffe::SolverParameter& solver = training.solver();
  const UpdateRule rule(solver);
  // Caffe's states do not name their type.
  if (const auto& run = snapshot.state.run; run && run->has_solver_type() && !rule.can_go_on_from(run->solver_type())) {
    throw UserError(Location{snapshot.state_path}, "this state has the history of {}, which {} cannot go on from",
                    run->solver_type(), solver.type())
        .hint("for another solver type, --weights starts from the model alone");
  }
  const Net& net = training.train().runner->net();
  Engine& engine = training.job().engine();
  const std::vector<int> places = find_places(snapshot, net, solver);
  const size_t blobs_in_slot = snapshot.state.history.size() / stored_slots(snapshot, solver);
  for (int slot = 0; slot < rule.history_slots(); ++slot) {
    for (size_t i = 0; i < places.size(); ++i) {
      if (places[i] < 0) continue;
      const size_t index = slot * blobs_in_slot + places[i];
      check_blob(snapshot, index, net, net.params()[i], rule.holds_squares(slot), solver.type());
      const std::string key = history_key(net.params()[i], slot);
      if (engine.has_state(key)) engine.write_state(key, snapshot.state.history[index].data);
    }
  }
  warn_of_new_layers(net, places);
}

void restore_unaveraged_weights(const Snapshot& snapshot, TrainingJob& training) {
  if (!snapshot.state.run || !snapshot.state.run->history_ends_with_weights()) return;
  const caffe::SolverParameter& solver = training.solver();
  const Net& net = training.train().runner->net();
  const std::vector<int> places = find_places(snapshot, net, solver);
  const size_t stored = snapshot.state.history.size(), first = stored - stored / stored_slots(snapshot, solver);
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i] < 0) continue;
    check_blob(snapshot, first + places[i], net, net.params()[i], /*holds_squares=*/false, solver.type());
    training.job().engine().write_state(net.params()[i].key, snapshot.state.history[first + places[i]].data);
  }
}

}  // namespace cortado
