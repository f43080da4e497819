#include "solver/saved_state.h"

#include "solver/forward_state.h"
#include "solver/history.h"
#include "solver/loss_scale.h"
#include "solver/ranks/distributed_step.h"
#include "solver/training_step.h"
#include "solver/update_rule.h"

namespace cortado {

SavedState SavedState::of_forward_passes(Job& job) {
  SavedState saved;
  for (const auto& runner : job.runners()) {
    for (const std::string& key : forward_state_keys(runner->net(), job.engine())) {
      if (!saved.values_.contains(key)) saved.values_[key] = job.engine().read_state(key);
    }
  }
  return saved;
}

SavedState SavedState::of_training(TrainingJob& training) {
  Engine& engine = training.job().engine();
  const int slots = UpdateRule(training.solver()).history_slots();
  std::vector<std::string> keys = loss_scale_keys();
  for (const Parameter& param : training.train().runner->net().params()) {
    if (!param.statistic) keys.insert(keys.end(), {param.key, last_change_key(param)});
    if (!param.average_key.empty()) keys.push_back(param.average_key);
    for (int slot = 0; slot < slots; ++slot) keys.push_back(history_key(param, slot));
  }
  SavedState saved = of_forward_passes(training.job());
  for (const std::string& key : keys) {
    if (engine.has_state(key)) saved.values_[key] = engine.read_state(key);
  }
  return saved;
}

void SavedState::restore(Job& job) const {
  if (values_.empty()) return;
  Engine& engine = job.engine();
  for (const auto& [key, values] : values_) engine.write_state(key, values);
  // A carry that was made since, for a batch of a new shape, starts at zero.
  for (const auto& runner : job.runners()) {
    for (const std::string& key : carry_keys(runner->net(), engine)) {
      if (!values_.contains(key)) engine.write_state(key, std::vector<float>(engine.read_state(key).size()));
    }
  }
}

bool has_finite_state(TrainingJob& training) {
  Engine& engine = training.job().engine();
  const UpdateRule rule(training.solver());
  bool finite = true;
  for (const Parameter& param : training.train().runner->net().params()) {
    finite = finite && all_finite(engine.read_state(param.key));
    // A history of squares is not checked: if it overflows, its weight merely stops moving.
    if (rule.holds_squares(0) || !engine.has_state(history_key(param, 0))) continue;
    finite = finite && all_finite(engine.read_state(history_key(param, 0)));
  }
  return first_rank_where(training.job().ranks(), !finite) < 0;
}

}  // namespace cortado
