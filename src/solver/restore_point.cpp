#include "solver/restore_point.h"

#include <glog/logging.h>

#include <algorithm>

#include "ranks/ranks.h"

namespace cortado {
namespace {

// Renewing reads the state twice, and so takes about a five-hundredth of the run's time.
constexpr double kCopiesPerPeriod = 1000, kLeastPeriodSeconds = 1;
constexpr int64_t kFirstLook = 16, kLookGrowth = 8;

}  // namespace

void RestorePoint::take() {
  const Clock::time_point began = Clock::now();
  stepper_.attempt_together([&] {
    copy_ = Copy{stepper_.present_mark(/*with_forward_state=*/false),
                 SavedState::of_training(training_),
                 progress_.losses,
                 stepper_.last_good_mark(),
                 {}};
  });
  copy_seconds_ = seconds_since(began);
  taken_at_ = Clock::now();
  next_look_ = progress_.iteration + kFirstLook;
}

void RestorePoint::give_up() {
  stepper_.attempt_together([] {});
  if (!exists()) return;
  if (!has_finite_state(training_)) throw Halt();
  drop();
}

// Ranks must agree, so the clock is read only at a few iterations, and rank 0's counts.
void RestorePoint::renew_if_due() {
  if (!exists() || progress_.iteration < next_look_) return;
  stepper_.finish_all();
  const double period = std::max(kLeastPeriodSeconds, kCopiesPerPeriod * copy_seconds_);
  const double periods_left = std::clamp<double>(period / seconds_since(taken_at_) - 1, 0, kLookGrowth);
  auto iterations_left = static_cast<int64_t>(periods_left * (progress_.iteration - iteration()));
  if (const Ranks* ranks = training_.job().ranks()) iterations_left = ranks->least_of(iterations_left);

  // A run that is blowing up needs the older copy.
  const auto& last_good = stepper_.last_good_mark();
  const bool is_good = last_good && last_good->iteration == progress_.iteration - 1;
  if (iterations_left > 0 || !is_good) {
    next_look_ = progress_.iteration + std::max(iterations_left, kFirstLook);
    return;
  }
  give_up();
  take();
}

void RestorePoint::note_tests(bool changed_state) {
  if (exists()) copy_->after_tests[progress_.iteration] = stepper_.present_mark(changed_state);
}

void RestorePoint::seek(const Stepper::Mark& mark) {
  Job& job = training_.job();
  mark.forward_state.restore(job);
  progress_.best_test = mark.best_test;
  for (size_t i = 0; i < mark.cursors.size(); ++i) job.runners()[i]->seek(mark.cursors[i]);
}

void RestorePoint::restore() {
  release_weights(training_.train().runner->net(), training_.job().engine(), progress_.iteration);
  copy_->state.restore(training_.job());
  seek(copy_->mark);
  progress_.iteration = iteration();
  progress_.schedule.restore(copy_->mark.schedule);
  progress_.losses = copy_->losses;
  stepper_.set_last_good_mark(copy_->last_good_mark);
}

bool RestorePoint::go_to(int target) {
  // A host layer's own state cannot be taken back, so a replay would be another run.
  if (training_.train().runner->net().has_host_layers()) {
    restore();
    return target == iteration();
  }
  if (target <= progress_.iteration) {
    LOG(INFO) << "Replaying the run from iteration " << iteration() << " to " << target << ", to save a sound state.";
    restore();
  }
  while (progress_.iteration < target) {
    const Stepper::Mark before = stepper_.present_mark(copy_->after_tests.contains(progress_.iteration));
    if (const auto tests = copy_->after_tests.find(progress_.iteration); tests != copy_->after_tests.end()) {
      seek(tests->second);
    }
    try {
      stepper_.replay_iteration();
    } catch (const Halt& halt) {
      seek(before);
      if (halt.torn) restore();
      return false;
    }
  }
  return true;
}

// A value that is not finite stays so. Nearly always the last update made it, but it can also hide from the loss for
// long, as in a row of an embedding.
bool RestorePoint::go_to_last_finite() {
  int finite = iteration(), spoilt = progress_.iteration;
  bool replays = true;
  for (int guess = spoilt - 1; guess > finite; guess = finite + (spoilt - finite) / 2) {
    const bool reached = go_to(guess);
    if (!has_finite_state(training_)) {
      spoilt = progress_.iteration;
    } else if (reached) {
      finite = guess;
    } else {
      return false;
    }
  }
  if (progress_.iteration != finite || finite == iteration()) replays = go_to(finite);
  if (replays || has_finite_state(training_)) return replays;
  restore();
  return false;
}

}  // namespace cortado
