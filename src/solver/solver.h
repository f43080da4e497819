#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "solver/health/data_wait.h"
#include "solver/health/health.h"
#include "solver/observer.h"
#include "solver/progress.h"
#include "solver/ranks/distributed_step.h"
#include "solver/signals.h"
#include "solver/training_job.h"
#include "solver/training_log.h"
#include "solver/training_step.h"
#include "solver/update_rule.h"

namespace cortado {

// Where a run's weights come from. With nothing set, it is the solver's `weights`, or else the fillers.
struct SolverStart {
  std::vector<std::string> weights;
  std::string snapshot;  // a solverstate
  bool resume = false;   // from the newest good snapshot; `weights` serve if there is none
};

// The training loop. It runs a few passes ahead of the device, and waits for it only to display, test or snapshot.
class Solver {
 public:
  // Sets the job up and allocates it. A backend, if given, stands in for the options' device.
  Solver(const caffe::SolverParameter& solver, const JobOptions& options, const SolverStart& start = {},
         std::unique_ptr<Backend> backend = nullptr);

  // Asked between iterations, and during tests.
  void set_requests(std::function<Request()> requests) { requests_ = std::move(requests); }
  // It must last as long as the solver runs.
  void add_observer(SolverObserver& observer) { observers_.push_back(&observer); }

  // Trains to max_iter, and ends as Caffe does, with a snapshot, a last loss and a test. False if it was asked to stop.
  bool solve();
  // Runs iterations with their tests, displays and snapshots, and waits for them. False if it was asked to stop.
  bool step(int iterations);
  void snapshot();

  int iteration() const { return progress_->iteration; }
  // The mean over the last average_loss iterations that have finished.
  double smoothed_loss() const { return progress_->losses.mean(); }
  TrainingJob& training() { return *training_; }

 private:
  // What a run needs to go back to the start of an iteration, while no update has changed the weights since.
  struct Mark {
    std::vector<NetRunner::Cursor> cursors;  // of each net
    RateSchedule::State schedule;
  };
  struct PassInFlight {
    int iteration = 0;
    std::shared_ptr<const Mark> mark;
    bool updates = false;  // it is the last of its iteration
    Feed feed;             // for a replay, should it go bad
    PendingPass pass;
    float rate = 0;
  };

  const caffe::SolverParameter& settings() const { return training_->solver(); }
  bool is_due(int interval) const { return interval > 0 && iteration() % interval == 0; }
  const Ranks* ranks() const { return training_->job().ranks(); }
  bool is_alone() const { return ranks() == nullptr || ranks()->size() == 1; }
  bool writes_snapshots() const;
  int last_saved() const { return std::max(first_iteration_, last_snapshot_); }
  Request take_request();
  bool stop_is_requested();

  void run_iteration();
  void start_pass(Feed feed, bool updates, bool displays, const StepNumbers& numbers);
  void finish_oldest_pass();
  void finish_all_passes();
  void look_at_health();
  bool test_all();
  void log_last_loss();
  void set_mark();
  void rewind();
  void take_back(const PassInFlight& failed);
  void save_what_was_learned();
  void remove_superseded_snapshots();

  std::unique_ptr<TrainingJob> training_;
  std::unique_ptr<UpdateRule> rule_;
  std::unique_ptr<Progress> progress_;
  std::function<Request()> requests_;
  Request request_ = Request::kNone;                      // not yet acted on
  std::unique_ptr<DistributedRequests> shared_requests_;  // with ranks()
  TrainingLog log_;
  std::vector<SolverObserver*> observers_;
  DataWait data_wait_;
  std::unique_ptr<HealthWatch> health_;  // from solve() on
  std::deque<PassInFlight> in_flight_;
  std::shared_ptr<const Mark> mark_;  // of the present iteration; null once that can no longer be gone back to
  double iteration_loss_ = 0;         // summed over the finished passes of an iteration
  int first_iteration_ = 0, last_snapshot_ = -1;
  bool snapshot_is_untried_ = false;
  int64_t skipped_steps_ = 0;
};

}  // namespace cortado
