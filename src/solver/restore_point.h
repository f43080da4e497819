#pragma once

#include <map>
#include <memory>
#include <optional>

#include "base/clock.h"
#include "solver/saved_state.h"
#include "solver/stepper.h"

namespace cortado {

// A copy of the run on the host, from which any later iteration can be reached again.
//
// Each update is applied as soon as its gradient is whole, so a gradient that goes bad further down finds other layers
// changed already. Judging all gradients first would keep them all in memory, and read each twice. But a run repeats
// bit for bit, so it is enough to copy its state now and then, and to replay the iterations up to the bad one.
//
// All ranks call everything here together.
class RestorePoint {
 public:
  RestorePoint(TrainingJob& training, Progress& progress, Stepper& stepper)
      : training_(training), progress_(progress), stepper_(stepper) {}

  bool exists() const { return copy_.has_value(); }
  int iteration() const { return copy_->mark.iteration; }

  // Between iterations. The present state must be finite.
  void take();
  void drop() { copy_.reset(); }
  // Drops the copy if the present state is finite, and else throws a Halt.
  void give_up();
  // Between iterations. Renews the copy, but so seldom that this takes a negligible share of the time.
  void renew_if_due();
  // A replay runs no tests. It takes over what they changed.
  void note_tests(bool changed_state);

  // Brings the run to the start of `target`, which is not before iteration(). False if the replay fails on the way, as
  // when the data has changed, or if the net has a host layer. The run then stands at an earlier iteration.
  bool go_to(int target);
  // The present state is not finite. Brings the run to the start of the last iteration whose state was. False if that
  // cannot be reached; the state is finite all the same.
  bool go_to_last_finite();

 private:
  struct Copy {
    Stepper::Mark mark;
    SavedState state;
    LossWindow losses;
    std::shared_ptr<const Stepper::Mark> last_good_mark;
    std::map<int, Stepper::Mark> after_tests;  // by iteration
  };

  void seek(const Stepper::Mark& mark);
  void restore();

  TrainingJob& training_;
  Progress& progress_;
  Stepper& stepper_;
  std::optional<Copy> copy_;
  Clock::time_point taken_at_;
  double copy_seconds_ = 0;
  int64_t next_look_ = 0;  // the iteration at which the clock is read again
};

}  // namespace cortado
