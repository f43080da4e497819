#pragma once

#include <functional>

#include "solver/restore_point.h"
#include "solver/stepper.h"

namespace cortado {

// What follows a Halt: the run goes back to its last sound state, and that is saved. Then the error is reported.
// All ranks do it together.
class Recovery {
 public:
  // `first_iteration` is the one that this process started at.
  Recovery(TrainingJob& training, Progress& progress, Stepper& stepper, Halt halt, int first_iteration);

  // Whether the only trouble was a read that a signal gave up.
  bool was_asked_for() const { return asked_for_; }
  // Calls `save` at the last sound state, unless there is none after iteration `last_saved`.
  void save_last_sound_state(RestorePoint& point, int last_saved, const std::function<void()>& save);
  // Throws the error that says why the run has halted.
  [[noreturn]] void report();

 private:
  const Ranks* ranks() const { return training_.job().ranks(); }
  bool fits_earlier_batch();
  void explain();

  TrainingJob& training_;
  Progress& progress_;
  Stepper& stepper_;
  Halt halt_;
  int first_iteration_;
  int reporter_ = -1;  // the rank whose error is the job's; -1 until a divergence has been explained
  bool asked_for_ = false, batch_is_suspect_ = false;
};

}  // namespace cortado
