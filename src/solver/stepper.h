#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "job/scoring.h"
#include "solver/health/data_wait.h"
#include "solver/progress.h"
#include "solver/ranks/distributed_step.h"
#include "solver/saved_state.h"
#include "solver/signals.h"
#include "solver/training_job.h"
#include "solver/training_step.h"

namespace cortado {

// Training cannot go on. All ranks throw it together, after going back to the start of the first iteration that they
// did not all finish. No pass is in flight. Without an error on any rank, some numbers were no longer finite.
struct Halt : std::exception {
  std::exception_ptr error;  // this rank's own
  bool torn = false;         // a pass failed halfway, and may have updated some of the weights
  // This rank's first pass that held the weights, if any.
  std::optional<Feed> feed;
  float loss = 0;
};

// Starts the passes of iterations a few ahead of the device, and takes them back if one goes bad.
//
// Ranks sum their gradients in every iteration, so one that fails cannot just leave. It holds the weights and goes on
// with blank batches. The sums tell the others, and all ranks halt at the same point.
class Stepper {
 public:
  // What it takes to go back to the start of an iteration, while no update has changed the weights since.
  struct Mark {
    int iteration = 0;
    std::vector<NetRunner::Cursor> cursors;  // of each net
    RateSchedule::State schedule;
    std::optional<caffe::TestResult> best_test;
    SavedState forward_state;  // empty unless tests are about to change it
  };
  struct Finished {
    int iteration = 0;
    float loss = 0, rate = 0;
    bool skipped = false;  // for an overflow in fp16
  };
  // What an iteration that is displayed has to show.
  struct Shown {
    Scores scores;  // this rank's
    float rate = 0, gradient_norm = 0;
  };

  // `on_finished` sees each iteration in order, and may throw.
  Stepper(TrainingJob& training, Progress& progress, std::function<void(const Finished&)> on_finished);

  Mark present_mark(bool with_forward_state);
  // Sets the mark that an iteration's tests and passes go back to.
  void begin_iteration(bool tests_change_state);
  // Goes back to that mark. No pass of the iteration may have been started.
  void cancel_iteration();
  // Starts the passes, and counts the iteration. They stay in flight, unless it `displays`.
  Shown run_iteration(bool displays);
  void finish_all();
  // Runs the next iteration once more, and tells no sink or observer of it.
  void replay_iteration();

  // Runs `work`, which may not wait for other ranks. If it throws, the run halts within the next iteration.
  void attempt(const std::function<void()>& work);
  // As that, but all ranks call it together, and halt at once if it or anything earlier has failed on any of them.
  void attempt_together(const std::function<void()>& work);

  // Takes this rank's request, and returns the one that all ranks act on now.
  Request agree_on(Request own);
  bool asks_to_stop() const { return requests_ && requests_->asks_to_stop(); }

  // A loss above this is far worse than the one that the run began with.
  float loss_limit() const { return loss_limit_.value_or(0); }
  // Of the last iteration whose loss was within that limit; null if there is none.
  const std::shared_ptr<const Mark>& last_good_mark() const { return last_good_mark_; }
  void set_last_good_mark(std::shared_ptr<const Mark> mark) { last_good_mark_ = std::move(mark); }
  void conclude() { data_wait_.conclude(); }

 private:
  struct PassInFlight {
    int64_t number = 0;  // among all that were started
    std::shared_ptr<const Mark> mark;
    bool updates = false;  // it is the last of its iteration
    Feed feed;             // to look into, should it go bad
    PendingPass pass;
    float rate = 0;
  };

  NetRunner& runner() { return *training_.train().runner; }
  const Ranks* ranks() { return training_.job().ranks(); }
  bool is_alone() { return ranks() == nullptr || ranks()->size() == 1; }

  Feed read_feed(bool displays);
  void start_pass(Feed feed, bool updates, const StepNumbers& numbers);
  void finish_oldest();
  void count_iteration(PassInFlight& done, const StepStatus& status);
  void attempt(int64_t pass_number, const std::function<void()>& work);
  void go_back_to(const Mark& mark);
  [[noreturn]] void halt(std::shared_ptr<const Mark> mark);

  TrainingJob& training_;
  Progress& progress_;
  std::function<void(const Finished&)> on_finished_;
  std::optional<DistributedRequests> requests_;  // with ranks
  DataWait data_wait_;
  std::deque<PassInFlight> in_flight_;
  std::shared_ptr<const Mark> mark_;  // of the present iteration; null once its update has been started
  std::shared_ptr<const Mark> last_good_mark_;
  std::optional<float> loss_limit_;
  double iteration_loss_ = 0;  // summed over the finished passes of an iteration
  int64_t started_passes_ = 0;
  bool replays_ = false;

  // The halt that is coming. Of several errors, that of the earliest pass counts.
  Halt halt_;
  int64_t failed_pass_ = 0;
};

}  // namespace cortado
