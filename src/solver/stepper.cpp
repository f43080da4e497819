#include "solver/stepper.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/clock.h"
#include "job/call_error.h"
#include "job/inspection.h"
#include "job/recipes.h"
#include "proto/caffe.pb.h"
#include "solver/update_rule.h"

namespace cortado {
namespace {

// The highest loss that counts as sound, as a multiple of the run's first loss, or of 1 if that is more.
constexpr float kLossLimit = 10;

// Zeros of the set-up shapes, for which there is always a Program.
Feed blank_feed(const Net& net) {
  Feed feed{.specs = net.feed_specs(), .is_blank = true};
  std::vector<Batch> batches;
  batches.reserve(feed.specs.size());
  for (const std::vector<TensorSpec>& specs : feed.specs) batches.emplace_back(specs.begin(), specs.end());
  feed.inputs = net.inputs(std::move(batches), 0);
  return feed;
}

}  // namespace

Stepper::Stepper(TrainingJob& training, Progress& progress, std::function<void(const Finished&)> on_finished)
    : training_(training), progress_(progress), on_finished_(std::move(on_finished)) {
  if (ranks() != nullptr) requests_.emplace(training.job().target().gpu ? kPassesInFlight : 0);
}

Stepper::Mark Stepper::present_mark(bool with_forward_state) {
  Mark mark{.iteration = progress_.iteration, .schedule = progress_.schedule.state(), .best_test = progress_.best_test};
  for (const auto& each : training_.job().runners()) mark.cursors.push_back(each->cursor());
  if (with_forward_state) mark.forward_state = SavedState::of_forward_passes(training_.job());
  return mark;
}

void Stepper::begin_iteration(bool tests_change_state) {
  if (tests_change_state || progress_.schedule.needs_all_losses(progress_.iteration)) finish_all();
  mark_ = std::make_shared<const Mark>(present_mark(tests_change_state));
}

void Stepper::cancel_iteration() { go_back_to(*std::exchange(mark_, nullptr)); }

Stepper::Shown Stepper::run_iteration(bool displays) {
  const caffe::SolverParameter& solver = training_.solver();
  StepNumbers numbers{.stamp = stamp_of(progress_.iteration),
                      .average_share = average_share_at(solver, progress_.iteration)};
  for (int pass = 1; pass <= solver.iter_size(); ++pass) {
    const Clock::time_point began = Clock::now();
    Feed feed = read_feed(displays);
    const double feed_seconds = seconds_since(began);
    const bool updates = pass == solver.iter_size();
    if (updates) {
      numbers.rate = progress_.schedule.advance(progress_.iteration);
      numbers.corrected_rate = numbers.rate * UpdateRule(solver).rate_correction(progress_.iteration);
    }
    start_pass(std::move(feed), updates, numbers);
    if (data_wait_.wants_lone_pass()) training_.job().engine().synchronize();
    while (in_flight_.size() > kPassesInFlight) finish_oldest();
    if (!replays_) data_wait_.record(feed_seconds, seconds_since(began) - feed_seconds);
  }
  if (!displays) return {};
  PendingPass& last = in_flight_.back().pass;
  Shown shown{read_scores(runner().net(), last), numbers.rate, read_status(last).gradient_norm};
  finish_all();
  return shown;
}

void Stepper::replay_iteration() {
  replays_ = true;
  begin_iteration(/*tests_change_state=*/false);
  run_iteration(/*displays=*/false);
  finish_all();
  replays_ = false;
}

// The feed must not be used if this rank has failed, before or during the read.
Feed Stepper::read_feed(bool displays) {
  Feed feed;
  if (halt_.error) return feed;
  attempt([&] {
    feed = runner().next_feed();
    const int kind = training_.train().inspect;
    if (displays && kind >= 0) log_debug_info(runner().net(), inspect(runner(), kind, feed));
  });
  return feed;
}

void Stepper::start_pass(Feed feed, bool updates, const StepNumbers& numbers) {
  const int kind = updates ? training_.train().update : training_.train().accumulate;
  Inputs inputs = numbers.as_inputs();
  if (updates && requests_) requests_->send(inputs);

  std::optional<PendingPass> pass;
  try {
    if (!halt_.error) pass = runner().start(kind, feed, inputs);
  } catch (const CallError&) {
    attempt([] { throw; });
  } catch (const std::exception&) {
    // Nothing has run if the batch cannot be planned.
    attempt([&] { runner().plan(kind, feed.specs); });
    if (!halt_.error) {
      if (!is_alone()) throw;  // the others may be anywhere among the sums
      attempt([] { throw; });
      halt_.torn = true;
    }
  }
  if (!pass) {
    if (is_alone()) {
      finish_all();
      halt(mark_);
    }
    hold_weights(training_.job().engine());
    feed = blank_feed(runner().net());
    pass = runner().start(kind, feed, inputs);
  }
  in_flight_.push_back({started_passes_++, mark_, updates, std::move(feed), std::move(*pass), numbers.rate});
  if (!updates) return;
  mark_ = nullptr;
  ++progress_.iteration;
}

void Stepper::finish_all() {
  while (!in_flight_.empty()) finish_oldest();
}

void Stepper::finish_oldest() {
  PassInFlight done = std::move(in_flight_.front());
  in_flight_.pop_front();
  const StepStatus status = read_status(done.pass);
  const float loss = done.pass.output(kLossOutput)[0];
  const bool is_blank = halt_.error && failed_pass_ <= done.number && status.held;
  if (!replays_ && !halt_.feed && !is_blank) {
    attempt(done.number, [&] {
      try {
        done.pass.finish();
      } catch (const UserError& error) {
        throw error.within(fmt::format("iteration {}", done.mark->iteration));
      }
    });
  }

  if (status.held) {
    if (!halt_.feed) {
      halt_.feed = std::move(done.feed);
      halt_.loss = loss;
      if (failed_pass_ > done.number) halt_.error = nullptr;  // the run would never have come that far
    }
    // Other ranks learn of it only in the updating pass.
    if (is_alone() || done.updates) halt(done.mark);
    return;
  }
  runner().recycle(std::move(done.feed));
  iteration_loss_ += loss;
  if (done.updates) count_iteration(done, status);
}

void Stepper::count_iteration(PassInFlight& done, const StepStatus& status) {
  const int iteration = done.mark->iteration;
  if (requests_) requests_->receive(iteration, done.pass);
  const auto own_loss = static_cast<float>(std::exchange(iteration_loss_, 0) / training_.solver().iter_size());
  const float loss = read_mean_loss(done.pass).value_or(own_loss);
  // Otherwise fp16 has overflowed, which the run outlives.
  if (std::isfinite(loss)) {
    if (!loss_limit_) loss_limit_ = kLossLimit * std::max(std::abs(loss), 1.0F);
    if (loss <= *loss_limit_) last_good_mark_ = done.mark;
    progress_.losses.add(loss);
    if (progress_.schedule.follows_loss()) progress_.schedule.observe_loss(iteration, progress_.losses.mean());
  }
  if (!replays_) attempt(done.number, [&] { on_finished_({iteration, loss, done.rate, status.skipped}); });
}

void Stepper::attempt(const std::function<void()>& work) { attempt(started_passes_, work); }

void Stepper::attempt(int64_t pass_number, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception&) {
    if (halt_.error && failed_pass_ <= pass_number) return;
    halt_.error = std::current_exception();
    failed_pass_ = pass_number;
  }
}

void Stepper::attempt_together(const std::function<void()>& work) {
  finish_all();
  if (!halt_.error) attempt(work);
  if (first_rank_where(ranks(), halt_.error != nullptr) >= 0) halt(mark_);
}

Request Stepper::agree_on(Request own) {
  if (!requests_) return own;
  requests_->ask(own);
  const int due = requests_->last_due(progress_.iteration);
  while (!in_flight_.empty() && in_flight_.front().mark->iteration <= due) finish_oldest();
  return requests_->take_due(progress_.iteration);
}

void Stepper::go_back_to(const Mark& mark) {
  Job& job = training_.job();
  release_weights(runner().net(), job.engine(), mark.iteration);
  mark.forward_state.restore(job);
  for (size_t i = 0; i < mark.cursors.size(); ++i) job.runners()[i]->seek(mark.cursors[i]);
  progress_.schedule.take_back(mark.schedule);
  progress_.best_test = mark.best_test;
  progress_.iteration = mark.iteration;
  iteration_loss_ = 0;
}

// The mark is taken by value, since it may be one that is dropped here. Null between iterations.
void Stepper::halt(std::shared_ptr<const Mark> mark) {  // NOLINT(performance-unnecessary-value-param)
  training_.job().engine().synchronize();
  in_flight_.clear();
  mark_ = nullptr;
  replays_ = false;
  if (mark) go_back_to(*mark);
  throw std::exchange(halt_, {});
}

}  // namespace cortado
