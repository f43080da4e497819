#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "solver/best_test.h"
#include "solver/health/health.h"
#include "solver/observer.h"
#include "solver/progress.h"
#include "solver/restore_point.h"
#include "solver/signals.h"
#include "solver/snapshot_series.h"
#include "solver/stepper.h"
#include "solver/tester.h"
#include "solver/training_job.h"
#include "solver/training_log.h"

namespace cortado {

// Where a run's weights come from. With nothing set, it is the solver's `weights`, or else the fillers.
struct SolverStart {
  std::vector<std::string> weights;
  std::string snapshot;  // a solverstate
  bool resume = false;   // from the newest good snapshot; `weights` serve if there is none
  // Whether solve() will follow. The snapshot prefix is then taken at once, before the job takes time and memory.
  bool will_solve = false;
  bool hides_set_up = false;  // keeps the nets' set-up lines off stderr
};

// The training loop. It runs a few passes ahead of the device, and waits for it only to display, test or snapshot.
class Solver {
 public:
  // Sets the job up and allocates it. A backend, if given, stands in for the options' device.
  Solver(const caffe::SolverParameter& solver, const JobOptions& options, const SolverStart& start = {},
         std::unique_ptr<Backend> backend = nullptr);
  Solver(const Solver&) = delete;
  Solver& operator=(const Solver&) = delete;

  // Asked between iterations, and during tests.
  void set_requests(std::function<Request()> requests) { requests_ = std::move(requests); }
  // It must last as long as the solver runs.
  void add_observer(SolverObserver& observer) { observers_.push_back(&observer); }

  // Trains to max_iter or an early stop, and ends as Caffe does, with a snapshot, a last loss and a test. False if it
  // was asked to stop. Before it throws, it writes a snapshot of the last sound state, unless the solver asks for no
  // snapshots.
  bool solve();
  // Runs iterations with their tests, displays and snapshots, and waits for them. False if it was asked to stop.
  // After an error, the run stands at the start of the iteration that failed.
  bool step(int iterations);
  void snapshot();

  // For a script that runs some passes itself, through a BlobStore of the train net (solver/scripted_steps.cpp).
  void leave_tests_to_caller(bool leaves) { runs_tests_ = !leaves; }
  // Updates the weights from the store's parameter diffs, leaves in those what it subtracted, and counts the iteration.
  void apply_update();
  // The same, with the display and the snapshot that fall due. The loss is the mean over the iteration's passes.
  void finish_iteration(const Scores& scores);
  // Runs the test nets as solve() does, for the best model too.
  void test();
  void log_last_loss(float loss);
  // Waits for no other rank, and so leaves out what only they know. All but the first write nothing.
  void snapshot_alone();
  void restore(const std::string& solverstate);
  // That of the next iteration.
  float rate() const { return RateSchedule(progress_->schedule).advance(iteration()); }

  int iteration() const { return progress_->iteration; }
  // The mean over the last average_loss iterations that have finished.
  double smoothed_loss() const { return progress_->losses.mean(); }
  TrainingJob& training() { return *training_; }
  const BestTest* best_test() const { return best_.get(); }  // null unless the solver seeks one

 private:
  const caffe::SolverParameter& settings() const { return training_->solver(); }
  bool is_due(int interval) const { return interval > 0 && iteration() % interval == 0; }
  const Ranks* ranks() const { return training_->job().ranks(); }
  int last_saved() const { return std::max(first_iteration_, last_snapshot_); }
  bool stop_is_requested();
  bool has_last_test() const;
  bool train_and_conclude();

  // These throw a Halt.
  bool train_to_end();
  bool run_iterations(int iterations, bool may_stop_early);
  void run_iteration();
  bool test_all();
  void log_last_loss();
  void write_snapshot();

  void note_finished(const Stepper::Finished& done);
  void look_at_health();
  void recover(Halt halt, bool saves);
  void write_last_snapshot();
  void remove_superseded_snapshots();

  SnapshotSeries snapshots_;
  std::unique_ptr<TrainingJob> training_;
  std::unique_ptr<Progress> progress_;
  std::unique_ptr<Stepper> stepper_;
  std::unique_ptr<Tester> tester_;
  std::unique_ptr<BestTest> best_;
  std::unique_ptr<RestorePoint> restore_point_;  // holds a copy only within solve(), and only to save the run
  std::unique_ptr<HealthWatch> health_;          // from solve() on
  std::function<Request()> requests_;
  Request request_ = Request::kNone;  // not yet acted on
  TrainingLog log_;
  std::vector<SolverObserver*> observers_;
  int first_iteration_ = 0, last_snapshot_ = -1;
  bool is_resumed_ = false, stopped_early_ = false;
  bool snapshot_is_untried_ = false;  // no loss has been computed from the newest one yet
  int64_t skipped_steps_ = 0;
  bool runs_tests_ = true;
  int diffs_update_ = -1;  // a kind of pass, once it is needed
};

}  // namespace cortado
