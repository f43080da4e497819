#include "solver/solver_settings.h"

#include <cmath>
#include <filesystem>

#include "formats/prototxt/prototxt.h"
#include "formats/prototxt/source_map.h"
#include "proto/caffe.pb.h"
#include "solver/best_test.h"
#include "solver/epochs.h"
#include "solver/rate_policy.h"
#include "solver/solver_overrides.h"
#include "solver/test_summary.h"
#include "solver/update_rule.h"

namespace cortado {
namespace {

void check_recipe(const caffe::SolverParameter& solver) {
  constexpr float kMostAlpha = 100;
  const auto within = [](float value, float most) { return value >= 0 && value <= most; };
  const bool seeks_best = seeks_best_test(solver), mixes = solver.has_mixup_alpha() || solver.has_cutmix_alpha();
  const struct {
    bool holds;
    const char* field;
    const char* rule;
  } rules[] = {
      {solver.ema_decay() >= 0 && solver.ema_decay() < 1, "ema_decay", "must be at least 0 and less than 1"},
      {solver.first_layer_lr_mult() > 0 && solver.first_layer_lr_mult() <= 1, "first_layer_lr_mult",
       "must be more than 0, and at most 1"},
      {within(solver.mixup_alpha(), kMostAlpha), "mixup_alpha", "must lie between 0 and 100"},
      {within(solver.cutmix_alpha(), kMostAlpha), "cutmix_alpha", "must lie between 0 and 100"},
      {within(solver.mix_prob(), 1), "mix_prob", "must lie between 0 and 1"},
      {mixes || !solver.has_mix_prob(), "mix_prob", "needs a mixup_alpha or a cutmix_alpha"},
      {!solver.has_best_model() || solver.best_model().ends_with(".caffemodel"), "best_model",
       "must name a file that ends in .caffemodel"},
      {seeks_best || !solver.has_best_score(), "best_score", "needs a best_model or an early_stop_patience"},
      {seeks_best || !solver.has_best_is(), "best_is", "needs a best_model or an early_stop_patience"},
      {!solver.has_stepsize_epochs() || solver.lr_policy() == "step" || solver.lr_policy() == "sigmoid",
       "stepsize_epochs", "needs the lr_policy 'step' or 'sigmoid'"},
      {solver.stepvalue_epochs().empty() || solver.lr_policy() == "multistep", "stepvalue_epochs",
       "needs the lr_policy 'multistep'"},
  };
  for (const auto& each : rules) {
    if (!each.holds) throw UserError(where(solver, each.field), "{} {}", each.field, each.rule);
  }
}

}  // namespace

void check_solver_settings(const caffe::SolverParameter& solver) {
  const auto at_least = [&](const char* field, int value, int least, int index = 0) {
    if (value < least)
      throw UserError(where(solver, field, index), "{} must be at least {}, not {}", field, least, value);
  };
  at_least("max_iter", solver.max_iter(), 0);
  at_least("iter_size", solver.iter_size(), 1);
  at_least("average_loss", solver.average_loss(), 1);
  at_least("display", solver.display(), 0);
  at_least("snapshot", solver.snapshot(), 0);
  at_least("snapshot_keep", solver.snapshot_keep(), 0);
  at_least("test_interval", solver.test_interval(), 0);
  at_least("early_stop_patience", solver.early_stop_patience(), 0);
  at_least("warmup_iter", solver.warmup_iter(), 0);
  at_least("rampup_interval", solver.rampup_interval(), 0);
  for (int i = 0; i < solver.test_iter_size(); ++i) at_least("test_iter", solver.test_iter(i), 0, i);
  for (int i = 0; i < solver.plateau_winsize_size(); ++i) at_least("plateau_winsize", solver.plateau_winsize(i), 1, i);

  const std::pair<const char*, float> numbers[] = {
      {"base_lr", solver.base_lr()},     {"gamma", solver.gamma()},
      {"power", solver.power()},         {"momentum", solver.momentum()},
      {"momentum2", solver.momentum2()}, {"delta", solver.delta()},
      {"rms_decay", solver.rms_decay()}, {"weight_decay", solver.weight_decay()},
      {"min_lr", solver.min_lr()},       {"warmup_start_lr", solver.warmup_start_lr()},
      {"rampup_lr", solver.rampup_lr()}};
  for (const auto& [field, value] : numbers) {
    if (!std::isfinite(value)) throw UserError(where(solver, field), "{} must be a finite number", field);
  }
  if (std::isnan(solver.clip_gradients()))
    throw UserError(where(solver, "clip_gradients"), "clip_gradients must be a number");
  check_eval_type(solver);
  check_update_rule(solver);
  check_epoch_fields(solver);
  check_rate_policy(solver);
  check_recipe(solver);
}

caffe::SolverParameter load_solver(const std::string& path, const std::vector<std::string>& overrides) {
  namespace fs = std::filesystem;
  caffe::SolverParameter solver = read_solver(path);
  override_fields(solver, overrides);
  const std::string& prefix = solver.snapshot_prefix();
  std::error_code ignored;
  if (prefix.empty()) {
    solver.set_snapshot_prefix(fs::path(path).replace_extension().string());
  } else if (prefix.ends_with('/') || fs::is_directory(prefix, ignored)) {
    solver.set_snapshot_prefix((fs::path(prefix) / fs::path(path).stem()).string());
  }
  return solver;
}

void keep_only_the_step(caffe::SolverParameter& solver) {
  if (solver.has_stepsize_epochs()) solver.set_lr_policy("fixed");
  clear_epoch_fields(solver);
  solver.clear_test_interval();
  solver.clear_test_iter();
  solver.clear_test_whole_set();
  solver.clear_test_net();
  solver.clear_test_net_param();
  solver.clear_test_state();
  solver.clear_best_model();
  solver.clear_best_score();
  solver.clear_best_is();
  solver.clear_early_stop_patience();
}

}  // namespace cortado
