#include "solver/solver_settings.h"

#include <cmath>
#include <filesystem>

#include "formats/prototxt/prototxt.h"
#include "formats/prototxt/source_map.h"
#include "proto/caffe.pb.h"
#include "solver/rate_policy.h"
#include "solver/test_summary.h"
#include "solver/update_rule.h"

namespace cortado {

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
  check_rate_policy(solver);
}

caffe::SolverParameter load_solver(const std::string& path) {
  namespace fs = std::filesystem;
  caffe::SolverParameter solver = read_solver(path);
  const std::string& prefix = solver.snapshot_prefix();
  std::error_code ignored;
  if (prefix.empty()) {
    solver.set_snapshot_prefix(fs::path(path).replace_extension().string());
  } else if (prefix.ends_with('/') || fs::is_directory(prefix, ignored)) {
    solver.set_snapshot_prefix((fs::path(prefix) / fs::path(path).stem()).string());
  }
  return solver;
}

}  // namespace cortado
