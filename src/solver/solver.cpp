#include "solver/solver.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include "base/terminal.h"
#include "job/recipes.h"
#include "job/weights.h"
#include "proto/caffe.pb.h"
#include "solver/checkpoint.h"
#include "solver/health/divergence.h"
#include "solver/health/settings_warnings.h"
#include "solver/loss_scale.h"
#include "solver/ranks/broken_link.h"
#include "solver/ranks/distributed_scores.h"
#include "solver/ranks/distributed_snapshot.h"
#include "solver/ranks/rank_agreement.h"
#include "solver/recovery.h"

namespace cortado {
namespace {

std::optional<Snapshot> find_snapshot(const caffe::SolverParameter& solver, const SolverStart& start) {
  if (!start.snapshot.empty()) return read_snapshot(start.snapshot);
  if (!start.resume) return std::nullopt;
  std::optional<Snapshot> newest = read_newest_snapshot(solver.snapshot_prefix());
  if (!newest)
    LOG(INFO) << "There is no snapshot of " << solver.snapshot_prefix() << " to resume from: starting afresh.";
  return newest;
}

std::vector<std::string> weight_files(const caffe::SolverParameter& solver, const SolverStart& start) {
  if (!start.weights.empty()) return start.weights;
  std::vector<std::string> files;
  for (const std::string& list : solver.weights()) {
    std::istringstream parts(list);
    for (std::string file; std::getline(parts >> std::ws, file, ',');) {
      files.push_back(file.substr(0, file.find_last_not_of(' ') + 1));
    }
  }
  return files;
}

bool writes_snapshots(const caffe::SolverParameter& solver) {
  return solver.snapshot() > 0 || solver.snapshot_epochs() > 0 || solver.snapshot_after_train();
}

}  // namespace

Solver::Solver(const caffe::SolverParameter& solver, const JobOptions& options, const SolverStart& start,
               std::unique_ptr<Backend> backend)
    : snapshots_(solver, /*protects_models=*/start.resume) {
  if (options.gpus.size() > 1)
    throw UserError("one process trains on one GPU").hint("give one device, or use 'cortado train'");
  const bool writes_files = writes_snapshots(solver) && is_first(options.ranks.get());
  if (writes_files && start.will_solve) snapshots_.claim();
  std::optional<Snapshot> from = find_snapshot(solver, start);
  if (from && start.resume && writes_files) snapshots_.take_over_from(*from);
  if (from) keep_own_rank_state(options.ranks.get(), *from);
  const std::vector<std::string> files = from ? std::vector<std::string>() : weight_files(solver, start);
  check_weight_files(files);
  snapshots_.protect(files);
  const JobOptions chosen = from ? options_for_resuming(options, solver, *from) : options;
  std::optional<QuietStderr> quiet;
  if (start.hides_set_up) quiet.emplace();
  training_ = std::make_unique<TrainingJob>(solver, chosen);
  quiet.reset();
  check_ranks_have_one_job(*training_);
  progress_ = std::make_unique<Progress>(Progress{0, RateSchedule(settings()), LossWindow(solver.average_loss())});
  if (settings().snapshot() > 0 && is_first(ranks())) prepare_snapshot_folder(solver.snapshot_prefix());
  if (seeks_best_test(solver)) {
    best_ = std::make_unique<BestTest>(*training_, *progress_);
    best_->prepare_file();
  }

  Job& job = training_->job();
  if (writes_snapshots(solver)) job.set_host_reserve(bytes_for_snapshots(*training_, from.has_value()));
  job.start(from && from->state.run ? from->state.run->tuning() : "", std::move(backend));
  if (has_loss_scale(job.engine())) {
    write_loss_scale(job.engine(),
                     training_->first_loss_scale() > 0 ? LossScale{training_->first_loss_scale()} : LossScale{});
  }
  if (from) {
    LOG(INFO) << "Resuming from " << from->state_path;
    restore_snapshot(*from, *training_, *progress_);
  } else {
    for (const std::string& file : files) LOG(INFO) << "Finetuning from " << file;
    initialize_weights(job, files);
  }
  check_ranks_start_alike(*training_, iteration());
  stepper_ = std::make_unique<Stepper>(*training_, *progress_, [this](const auto& done) { note_finished(done); });
  tester_ = std::make_unique<Tester>(*training_, *stepper_);
  restore_point_ = std::make_unique<RestorePoint>(*training_, *progress_, *stepper_);
  if (options.log) LOG(INFO) << "Random seed: " << job.seed();
  first_iteration_ = iteration();
  is_resumed_ = from.has_value();
  log_.start(iteration());
}

bool Solver::solve() {
  if (writes_snapshots(settings()) && is_first(ranks())) {
    snapshots_.claim();
    if (iteration() == 0) warn_of_earlier_snapshots(settings().snapshot_prefix());
  }
  const Net& net = training_->train().runner->net();
  warn_of_doubtful_settings(settings(), net, iteration());
  LOG(INFO) << "Solving " << net.name();
  LOG(INFO) << "Learning Rate Policy: " << settings().lr_policy();
  health_ = std::make_unique<HealthWatch>(settings(), net, training_->job().engine(), iteration());
  try {
    return train_and_conclude();
  } catch (const std::exception&) {
    // Whatever went wrong after that is only a consequence.
    const std::optional<UserError> broken_link = ranks() != nullptr ? ranks()->broken_link() : std::nullopt;
    if (!broken_link) throw;
    if (is_first(ranks())) save_without_other_ranks(*training_, *progress_, *restore_point_, snapshots_, last_saved());
    throw UserError(*broken_link);
  }
}

bool Solver::train_and_conclude() {
  const Net& net = training_->train().runner->net();
  bool completed = false, is_trained = false;
  try {
    completed = train_to_end();
    is_trained = true;
    if (completed && !stopped_early_ && is_due(settings().display())) log_last_loss();
    remove_superseded_snapshots();
    if (completed) stepper_->attempt_together([&] { net.flush_sinks(); });
    if (completed && has_last_test()) test_all();
    stepper_->attempt_together([] {});
  } catch (const Halt& halt) {
    recover(halt, /*saves=*/!is_trained);
  }
  snapshots_.release();
  if (best_) best_->conclude();
  LOG(INFO) << (completed ? "Optimization Done." : "Optimization stopped early.");
  return completed;
}

// Caffe tests at the end only if an interval ends there. The newer fields leave no trained iterations untested.
bool Solver::has_last_test() const {
  return !stopped_early_ && (is_due(settings().test_interval()) || settings().test_interval_epochs() > 0 || best_);
}

// Up to the last snapshot. False if it was asked to stop.
bool Solver::train_to_end() {
  const int iterations = settings().max_iter() - iteration();
  if (writes_snapshots(settings()) && iterations > 0 && has_finite_state(*training_)) restore_point_->take();
  look_at_health();
  log_.start(iteration());
  const bool completed = run_iterations(iterations, /*may_stop_early=*/true);
  restore_point_->give_up();
  stepper_->conclude();
  if (skipped_steps_ > 0)
    LOG(INFO) << skipped_steps_ << " steps overflowed fp16, and were skipped to lower the loss scale.";
  if ((completed && !settings().snapshot_after_train()) || last_snapshot_ == iteration()) return completed;

  const bool trained_nothing = is_resumed_ && iteration() == first_iteration_;
  if (first_rank_where(ranks(), trained_nothing && is_first(ranks()) && snapshots_.has_model(iteration())) == 0) {
    LOG(INFO) << "Nothing was trained, so the snapshot of iteration " << iteration() << " stays as it is.";
  } else {
    write_snapshot();
  }
  return completed;
}

bool Solver::step(int iterations) {
  try {
    return run_iterations(iterations, /*may_stop_early=*/false);
  } catch (const Halt& halt) {
    recover(halt, /*saves=*/false);
    return false;
  }
}

void Solver::snapshot() {
  try {
    write_snapshot();
  } catch (const Halt& halt) {
    recover(halt, /*saves=*/false);
  }
}

bool Solver::stop_is_requested() {
  request_ = std::max(request_, stepper_->agree_on(requests_ ? requests_() : Request::kNone));
  return request_ == Request::kStop;
}

bool Solver::run_iterations(int iterations, bool may_stop_early) {
  stopped_early_ = false;
  for (int done = 0; done < iterations; ++done) {
    // A snapshot comes before its iteration's test, so a resumed run begins with that test.
    const bool tests =
        runs_tests_ && is_due(settings().test_interval()) && (iteration() > 0 || settings().test_initialization());
    const bool tests_change_state = tests && tester_->changes_state(iteration());
    stepper_->begin_iteration(tests_change_state);
    if (tests && !test_all()) {
      stepper_->cancel_iteration();
      break;
    }
    if (tests && may_stop_early && best_ && best_->is_out_of_patience()) {
      LOG(INFO) << fmt::format("Stopping early at iteration {}: {} test(s) in a row brought no new best.", iteration(),
                               settings().early_stop_patience());
      stepper_->cancel_iteration();  // so that a resumed run repeats the test, and stops too
      stopped_early_ = true;
      break;
    }
    if (tests) restore_point_->note_tests(tests_change_state);
    run_iteration();
    look_at_health();
    const bool stops = stop_is_requested();
    if (is_due(settings().snapshot()) || request_ == Request::kSnapshot) {
      // The restore point makes room for the snapshot, so that the host never holds the state twice.
      const bool renews = restore_point_->exists() && !stops && done + 1 < iterations;
      restore_point_->give_up();
      write_snapshot();
      if (renews) restore_point_->take();
    }
    if (stops) break;
    restore_point_->renew_if_due();
    request_ = Request::kNone;
  }
  stepper_->attempt_together([] {});
  return std::exchange(request_, Request::kNone) != Request::kStop;
}

void Solver::run_iteration() {
  const int number = iteration();
  const bool displays = is_due(settings().display());
  const Stepper::Shown shown = stepper_->run_iteration(displays);
  if (!displays) return;

  const Net& net = training_->train().runner->net();
  const Scores scores = ranks() != nullptr ? mean_over_ranks(*ranks(), shown.scores) : shown.scores;
  log_.display(net, number, settings().display(), smoothed_loss(), scores, shown.rate);
  stepper_->attempt([&] {
    for (SolverObserver* observer : observers_) observer->displayed(number, smoothed_loss(), net, scores);
  });
  if (const float norm = shown.gradient_norm, limit = settings().clip_gradients(); limit >= 0 && norm > limit) {
    LOG(INFO) << "Gradient clipping: scaling down gradients (L2 norm " << norm << " > " << limit << ") by scale factor "
              << limit / norm;
  }
}

void Solver::note_finished(const Stepper::Finished& done) {
  if (done.skipped) ++skipped_steps_;
  if (!std::isfinite(done.loss)) return;
  remove_superseded_snapshots();
  if (health_) health_->iteration_finished(done.iteration, done.loss, done.rate);
  for (SolverObserver* observer : observers_) observer->iteration_finished(done.iteration, smoothed_loss(), done.rate);
}

void Solver::look_at_health() {
  if (!health_ || !health_->wants_look(iteration())) return;
  stepper_->finish_all();
  health_->look(iteration());
}

// False if it was asked to stop.
bool Solver::test_all() {
  stepper_->finish_all();
  const auto interrupted = [&] { return stop_is_requested() || stepper_->asks_to_stop(); };
  for (size_t i = 0; i < training_->tests().size(); ++i) {
    TrainingLog::test_begins(iteration(), i);
    const std::optional<Scores> scores = tester_->run(i, iteration(), interrupted);
    if (!scores) {
      request_ = Request::kStop;  // it may have been another rank's
      LOG(INFO) << "Test interrupted.";
      return false;
    }
    const Net& net = training_->tests()[i].runner->net();
    TrainingLog::test_result(net, *scores, settings().test_compute_loss());
    stepper_->attempt([&] {
      for (SolverObserver* observer : observers_) observer->tested(iteration(), i, net, *scores);
    });
    if (best_ && i == 0) stepper_->attempt_together([&] { best_->judge(*scores); });
    if (health_) health_->tested(iteration(), i, scores->loss);
  }
  return true;
}

void Solver::log_last_loss() {
  NetRunner& runner = *training_->train().runner;
  float loss = 0;
  stepper_->attempt_together([&] {
    const Feed feed = runner.next_feed();
    PendingPass pass = runner.start(runner.add_pass("score", scoring_pass()), feed);
    pass.finish();
    loss = pass.output(kLossOutput)[0];
    if (std::isfinite(loss)) return;
    const DivergedPass facts{.iteration = iteration(), .loss = loss, .updated = iteration() > first_iteration_};
    throw find_divergence(runner, feed, facts).value_or(explain_overflow(facts));
  });
  progress_->losses.add(ranks() != nullptr ? mean_over_ranks(*ranks(), {.loss = loss}).loss : loss);
  TrainingLog::last_loss(iteration(), smoothed_loss());
  stepper_->attempt([&] {
    for (SolverObserver* observer : observers_) observer->displayed(iteration(), smoothed_loss(), runner.net(), {});
  });
}

void Solver::write_snapshot() {
  stepper_->finish_all();
  const std::vector<std::string> rank_states = gather_rank_states(*training_);
  stepper_->attempt_together([&] {
    if (!is_first(ranks())) return;
    training_->train().runner->net().flush_sinks();
    Snapshot captured = capture_snapshot(*training_, *progress_);
    add_rank_states(rank_states, captured);
    snapshots_.write(captured);
  });
  last_snapshot_ = iteration();
  snapshot_is_untried_ = true;
}

// Returns only if a signal has ended a read.
void Solver::recover(Halt halt, bool saves) {
  Recovery recovery(*training_, *progress_, *stepper_, std::move(halt), first_iteration_);
  if (recovery.was_asked_for()) LOG(WARNING) << "A read of the data does not end, so the run stops without it.";
  if (saves && (writes_snapshots(settings()) || recovery.was_asked_for())) {
    recovery.save_last_sound_state(*restore_point_, last_saved(), [&] { write_last_snapshot(); });
  }
  restore_point_->drop();
  snapshots_.release();
  first_rank_where(ranks(), true);  // no rank may end the job before the first has written its files
  if (!recovery.was_asked_for()) recovery.report();
}

// Its own failures are warnings, since the run has another error to report.
void Solver::write_last_snapshot() {
  restore_point_->drop();
  const std::vector<std::string> rank_states = gather_rank_states(*training_);
  if (!is_first(ranks())) return;
  try {
    training_->train().runner->net().flush_sinks();
  } catch (const UserError& error) {
    LOG(WARNING) << error.message();
  }
  try {
    Snapshot captured = capture_snapshot(*training_, *progress_);
    add_rank_states(rank_states, captured);
    snapshots_.write_or_rescue(captured);
  } catch (const UserError& error) {
    LOG(WARNING) << "The run cannot be saved: " << error.message();
  }
}

// Finite weights may still be past saving, so older snapshots stay until a loss has been computed from the newest.
void Solver::remove_superseded_snapshots() {
  if (std::exchange(snapshot_is_untried_, false)) snapshots_.remove_superseded();
}

}  // namespace cortado
