// The parts of an iteration that are left to the Solver when a script runs the passes.

#include <cmath>

#include "proto/caffe.pb.h"
#include "ranks/ranks.h"
#include "solver/checkpoint.h"
#include "solver/ranks/distributed_snapshot.h"
#include "solver/solver.h"
#include "solver/update_rule.h"

namespace cortado {
namespace {

UserError divergence(int iteration, const char* what) {
  return UserError("training diverged at iteration {}: {} is not finite", iteration, what)
      .hint("the weights were not updated; check the inputs, lower base_lr, or set clip_gradients");
}

}  // namespace

void Solver::apply_update() {
  NetRunner& runner = *training_->train().runner;
  if (diffs_update_ < 0) diffs_update_ = runner.add_pass("update from diffs", diffs_updating_pass(settings()));
  StepNumbers numbers{.rate = rate(), .average_share = average_share_at(settings(), iteration())};
  numbers.corrected_rate = numbers.rate * UpdateRule(settings()).rate_correction(iteration());
  PendingPass pass = runner.start(diffs_update_, {.specs = runner.net().feed_specs()}, numbers.as_inputs());
  if (read_status(pass).held) throw divergence(iteration(), "a gradient");
  progress_->schedule.advance(progress_->iteration++);
}

void Solver::finish_iteration(const Scores& scores) {
  const int number = iteration();
  const bool displays = is_due(settings().display());
  const float used_rate = rate();
  if (!std::isfinite(scores.loss)) throw divergence(number, "the loss");
  apply_update();
  progress_->losses.add(scores.loss);
  if (progress_->schedule.follows_loss()) progress_->schedule.observe_loss(number, smoothed_loss());
  note_finished({number, scores.loss, used_rate});
  if (displays) {
    log_.display(training_->train().runner->net(), number, settings().display(), smoothed_loss(), scores, used_rate);
  }
  if (is_due(settings().snapshot())) snapshot();
}

void Solver::test() {
  set_requests(nullptr);
  try {
    test_all();
  } catch (const Halt& halt) {
    recover(halt, /*saves=*/false);
  }
}

void Solver::log_last_loss(float loss) {
  progress_->losses.add(loss);
  TrainingLog::last_loss(iteration(), smoothed_loss());
}

void Solver::snapshot_alone() {
  if (ranks() == nullptr) return snapshot();
  if (!is_first(ranks())) return;
  if (const std::optional<UserError> error = ranks()->broken_link()) throw UserError(*error);
  Snapshot captured = capture_snapshot(*training_, *progress_);
  captured.state.run->set_ranks(ranks()->size());
  snapshots_.write(captured);
}

void Solver::restore(const std::string& solverstate) {
  Snapshot from = read_snapshot(solverstate);
  keep_own_rank_state(ranks(), from);
  progress_->losses = LossWindow(settings().average_loss());
  progress_->best_test.reset();
  restore_snapshot(from, *training_, *progress_);
  stepper_->set_last_good_mark(nullptr);
  first_iteration_ = iteration();
  last_snapshot_ = -1;
  is_resumed_ = true;
  log_.start(iteration());
}

}  // namespace cortado
