#include "solver/solver.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

#include "base/clock.h"
#include "job/inspection.h"
#include "job/recipes.h"
#include "job/weights.h"
#include "proto/caffe.pb.h"
#include "solver/checkpoint.h"
#include "solver/health/divergence.h"
#include "solver/health/settings_warnings.h"
#include "solver/loss_scale.h"
#include "solver/ranks/distributed_scores.h"
#include "solver/ranks/distributed_snapshot.h"
#include "solver/ranks/rank_agreement.h"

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

// Through carries or running statistics. Such a test cannot be taken back, so it is never interrupted.
bool changes_state(const TrainingJob::TestNet& test) {
  const Program& program = test.runner->plan(test.score, test.runner->net().largest_feed_specs()).program;
  return std::any_of(program.ops.begin(), program.ops.end(), [&](const Op& op) {
    return std::any_of(op.outputs.begin(), op.outputs.end(),
                       [&](const View& view) { return program.buffers[view.buffer].storage == Storage::kState; });
  });
}

}  // namespace

Solver::Solver(const caffe::SolverParameter& solver, const JobOptions& options, const SolverStart& start,
               std::unique_ptr<Backend> backend) {
  if (options.gpus.size() > 1)
    throw UserError("one process trains on one GPU").hint("give one device, or use 'cortado train'");
  std::optional<Snapshot> from = find_snapshot(solver, start);
  if (from) keep_own_rank_state(options.ranks.get(), *from);
  const std::vector<std::string> files = from ? std::vector<std::string>() : weight_files(solver, start);
  check_weight_files(files);
  training_ = std::make_unique<TrainingJob>(solver, from ? options_for_resuming(options, solver, *from) : options);
  check_ranks_have_one_job(*training_);
  rule_ = std::make_unique<UpdateRule>(settings());
  progress_ = std::make_unique<Progress>(Progress{0, RateSchedule(settings()), LossWindow(solver.average_loss())});
  if (solver.snapshot() > 0 && is_first(ranks())) prepare_snapshot_folder(solver.snapshot_prefix());

  Job& job = training_->job();
  if (writes_snapshots()) job.set_host_reserve(bytes_for_snapshots(*training_, from.has_value()));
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
  if (ranks() != nullptr)
    shared_requests_ = std::make_unique<DistributedRequests>(job.target().gpu ? kPassesInFlight : 0);
  if (options.log) LOG(INFO) << "Random seed: " << job.seed();
  first_iteration_ = iteration();
  log_.start(iteration());
}

bool Solver::solve() {
  if (writes_snapshots() && is_first(ranks())) {
    if (settings().snapshot() == 0) prepare_snapshot_folder(settings().snapshot_prefix());  // or the constructor has
    if (iteration() == 0) warn_of_earlier_snapshots(settings().snapshot_prefix());
  }
  warn_of_doubtful_settings(settings(), training_->train().runner->net(), iteration());
  LOG(INFO) << "Solving " << training_->train().runner->net().name();
  LOG(INFO) << "Learning Rate Policy: " << settings().lr_policy();
  log_.start(iteration());
  health_ = std::make_unique<HealthWatch>(settings(), training_->train().runner->net(), training_->job().engine(),
                                          iteration());
  look_at_health();
  bool completed = false;
  try {
    completed = step(settings().max_iter() - iteration());
  } catch (const UserError&) {
    save_what_was_learned();
    throw;
  }
  data_wait_.conclude();
  if (skipped_steps_ > 0)
    LOG(INFO) << skipped_steps_ << " steps overflowed fp16, and were skipped to lower the loss scale.";
  if ((!completed || settings().snapshot_after_train()) && last_snapshot_ != iteration()) snapshot();
  if (completed && is_due(settings().display())) log_last_loss();
  remove_superseded_snapshots();
  if (!completed) {
    LOG(INFO) << "Optimization stopped early.";
    return false;
  }
  training_->train().runner->net().flush_sinks();
  if (is_due(settings().test_interval())) test_all();
  LOG(INFO) << "Optimization Done.";
  return true;
}

bool Solver::writes_snapshots() const { return settings().snapshot() > 0 || settings().snapshot_after_train(); }

Request Solver::take_request() {
  const Request own = requests_ ? requests_() : Request::kNone;
  if (!shared_requests_) return own;
  shared_requests_->ask(own);
  const int due = shared_requests_->last_due(iteration());
  while (!in_flight_.empty() && in_flight_.front().iteration <= due) finish_oldest_pass();
  return shared_requests_->take_due(iteration());
}

bool Solver::stop_is_requested() {
  request_ = std::max(request_, take_request());
  return request_ == Request::kStop;
}

bool Solver::step(int iterations) {
  for (int done = 0; done < iterations; ++done) {
    // A snapshot comes before its iteration's test, so a resumed run begins with that test.
    const bool tests = is_due(settings().test_interval()) && (iteration() > 0 || settings().test_initialization());
    if (progress_->schedule.needs_all_losses(iteration())) finish_all_passes();
    set_mark();
    if (tests && !test_all()) {
      rewind();
      break;
    }
    run_iteration();
    look_at_health();
    const bool stops = stop_is_requested();
    if (is_due(settings().snapshot()) || request_ == Request::kSnapshot) snapshot();
    if (stops) break;
    request_ = Request::kNone;
  }
  finish_all_passes();
  return std::exchange(request_, Request::kNone) != Request::kStop;
}

void Solver::run_iteration() {
  const bool displays = is_due(settings().display());
  StepNumbers numbers;
  for (int pass = 1; pass <= settings().iter_size(); ++pass) {
    const Clock::time_point began = Clock::now();
    Feed feed = training_->train().runner->next_feed();
    const double feed_seconds = seconds_since(began);
    const bool updates = pass == settings().iter_size();
    if (updates) {
      numbers.rate = progress_->schedule.advance(iteration());
      numbers.corrected_rate = numbers.rate * rule_->rate_correction(iteration());
    }
    start_pass(std::move(feed), updates, displays, numbers);
    data_wait_.record(feed_seconds, seconds_since(began) - feed_seconds);
  }

  if (displays) {
    const Net& net = training_->train().runner->net();
    Scores scores = read_scores(net, in_flight_.back().pass);
    const float norm = read_status(in_flight_.back().pass).gradient_norm, limit = settings().clip_gradients();
    finish_all_passes();
    if (ranks() != nullptr) scores = mean_over_ranks(*ranks(), scores);
    log_.display(net, iteration(), settings().display(), smoothed_loss(), scores, numbers.rate);
    for (SolverObserver* observer : observers_) observer->displayed(iteration(), smoothed_loss(), net, scores);
    if (limit >= 0 && norm > limit) {
      LOG(INFO) << "Gradient clipping: scaling down gradients (L2 norm " << norm << " > " << limit
                << ") by scale factor " << limit / norm;
    }
  }
  ++progress_->iteration;
}

// The pass that it starts stays in flight.
void Solver::start_pass(Feed feed, bool updates, bool displays, const StepNumbers& numbers) {
  const TrainingJob::TrainNet& train = training_->train();
  if (displays && train.inspect >= 0) log_debug_info(train.runner->net(), inspect(*train.runner, train.inspect, feed));

  const std::shared_ptr<const Mark> mark = updates ? std::exchange(mark_, nullptr) : mark_;
  Inputs inputs = numbers.as_inputs();
  if (updates && shared_requests_) shared_requests_->send(inputs);
  PendingPass pass = train.runner->start(updates ? train.update : train.accumulate, feed, inputs);
  in_flight_.push_back({iteration(), mark, updates, std::move(feed), std::move(pass), numbers.rate});
  if (data_wait_.wants_lone_pass()) training_->job().engine().synchronize();
  while (in_flight_.size() > kPassesInFlight) finish_oldest_pass();
}

void Solver::finish_oldest_pass() {
  PassInFlight done = std::move(in_flight_.front());
  in_flight_.pop_front();
  std::shared_ptr<const Mark> mark = std::exchange(mark_, nullptr);  // lost if the pass failed
  StepStatus status;
  try {
    status = read_status(done.pass);
    done.pass.finish();
  } catch (const UserError& error) {
    if (status.held && is_alone()) take_back(done);
    LOG_IF(WARNING, !mark_ && writes_snapshots() && done.iteration > last_saved())
        << "No snapshot is written, since the step that failed has changed the weights."
        << (last_saved() > 0 ? " Once the fault is mended, --resume goes on from the last one." : "");
    throw error.within(fmt::format("iteration {}", done.iteration));
  }
  const float loss = done.pass.output(kLossOutput)[0];
  if (status.held) {
    leave_divergence_to_its_rank(done.pass);
    throw explain_divergence(*training_->train().runner, done.feed, done.iteration, loss,
                             done.iteration > first_iteration_);
  }
  mark_ = std::move(mark);
  training_->train().runner->recycle(std::move(done.feed));
  iteration_loss_ += loss;
  if (!done.updates) return;

  if (shared_requests_) shared_requests_->receive(done.iteration, done.pass);
  const auto own_loss = static_cast<float>(std::exchange(iteration_loss_, 0) / settings().iter_size());
  const float mean_loss = read_mean_loss(done.pass).value_or(own_loss);
  if (status.skipped) ++skipped_steps_;
  if (!std::isfinite(mean_loss)) return;  // an overflow in fp16, which the run outlives
  remove_superseded_snapshots();
  if (health_) health_->iteration_finished(done.iteration, mean_loss, done.rate);
  progress_->losses.add(mean_loss);
  if (progress_->schedule.follows_loss()) progress_->schedule.observe_loss(done.iteration, smoothed_loss());
  for (SolverObserver* observer : observers_) observer->iteration_finished(done.iteration, smoothed_loss(), done.rate);
}

void Solver::finish_all_passes() {
  while (!in_flight_.empty()) finish_oldest_pass();
}

void Solver::look_at_health() {
  if (!health_ || !health_->wants_look(iteration())) return;
  finish_all_passes();
  health_->look(iteration());
}

// False if it was asked to stop.
bool Solver::test_all() {
  finish_all_passes();
  const std::vector<TrainingJob::TestNet>& tests = training_->tests();
  const bool may_stop = std::none_of(tests.begin(), tests.end(), changes_state);
  const auto interrupted = [&] {
    return may_stop && (stop_is_requested() || (shared_requests_ && shared_requests_->asks_to_stop()));
  };

  for (size_t i = 0; i < tests.size(); ++i) {
    TrainingLog::test_begins(iteration(), i);
    const ScoringOptions options{.passes = tests[i].passes, .inspect = tests[i].inspect, .interrupted = interrupted};
    const std::optional<Scores> scores = ranks() != nullptr ? score_together(*ranks(), *tests[i].runner, tests[i].score,
                                                                             options, changes_state(tests[i]))
                                                            : score(*tests[i].runner, tests[i].score, options);
    if (!scores) {
      request_ = Request::kStop;  // it may have been another rank's
      LOG(INFO) << "Test interrupted.";
      return false;
    }
    TrainingLog::test_result(tests[i].runner->net(), *scores, settings().test_compute_loss());
    for (SolverObserver* observer : observers_) observer->tested(iteration(), i, tests[i].runner->net(), *scores);
    if (health_) health_->tested(iteration(), i, scores->loss);
  }
  return true;
}

void Solver::log_last_loss() {
  NetRunner& runner = *training_->train().runner;
  const Feed feed = runner.next_feed();
  PendingPass pass = runner.start(runner.add_pass("score", scoring_pass()), feed);
  pass.finish();
  const float loss = pass.output(kLossOutput)[0];
  if (!std::isfinite(loss)) throw explain_divergence(runner, feed, iteration(), loss, iteration() > first_iteration_);
  progress_->losses.add(ranks() != nullptr ? mean_over_ranks(*ranks(), {.loss = loss}).loss : loss);
  TrainingLog::last_loss(iteration(), smoothed_loss());
  for (SolverObserver* observer : observers_) observer->displayed(iteration(), smoothed_loss(), runner.net(), {});
}

void Solver::set_mark() {
  Mark mark{.schedule = progress_->schedule.state()};
  for (const auto& runner : training_->job().runners()) mark.cursors.push_back(runner->cursor());
  mark_ = std::make_shared<const Mark>(std::move(mark));
}

void Solver::rewind() {
  for (size_t i = 0; i < mark_->cursors.size(); ++i) training_->job().runners()[i]->seek(mark_->cursors[i]);
  progress_->schedule.take_back(mark_->schedule);
}

// The device has held the weights from the failed pass on, so its iteration and the later ones need not count.
void Solver::take_back(const PassInFlight& failed) {
  training_->job().engine().synchronize();
  in_flight_.clear();
  release_weights(training_->train().runner->net(), training_->job().engine());
  progress_->iteration = failed.iteration;
  iteration_loss_ = 0;
  mark_ = failed.mark;
  rewind();
}

// After an error that did not touch the weights, such as a damaged record or a bad label.
void Solver::save_what_was_learned() {
  // Other ranks have gone on, and cannot take part.
  if (!is_alone() || !writes_snapshots() || !mark_ || iteration() <= last_saved()) return;
  try {
    finish_all_passes();
  } catch (const UserError&) {
    save_what_was_learned();
    throw;  // it is the earlier error
  }
  try {
    rewind();
    snapshot();
  } catch (const UserError& error) {
    LOG(WARNING) << "The run cannot be saved: " << error.message();
  }
}

void Solver::snapshot() {
  finish_all_passes();
  const std::string& prefix = settings().snapshot_prefix();
  const std::vector<std::string> rank_states = gather_rank_states(*training_);
  if (is_first(ranks())) {
    training_->train().runner->net().flush_sinks();
    prepare_snapshot_folder(prefix);
    Snapshot captured = capture_snapshot(*training_, *progress_);
    add_rank_states(rank_states, captured);
    write_snapshot(prefix, std::move(captured));
  }
  last_snapshot_ = iteration();
  snapshot_is_untried_ = true;
}

// Finite weights may still be past saving, so older snapshots stay until a loss has been computed from the newest.
void Solver::remove_superseded_snapshots() {
  if (!std::exchange(snapshot_is_untried_, false) || settings().snapshot_keep() == 0 || !is_first(ranks())) return;
  remove_old_snapshots(settings().snapshot_prefix(), last_snapshot_, settings().snapshot_keep());
}

}  // namespace cortado
